//! The rules on the source's shape that docs/architecture.md states.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use testkit::paths::repository;

/// From the bottom up. The folders of one layer may not import each other.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["host"],
    &["native"],
    &["stream"],
    &["stored"],
    &["work"],
    &["catalog"],
    &["rules"],
    &["lease"],
    &["jobs", "schedule"],
    &["recovery", "teardown"],
    &["delivery", "inspect"],
    &["guard", "monitor", "policy"],
    &["runtime"],
    &["commands"],
    &["filter"],
    &["server"],
];

struct Source {
    /// From `src/` on.
    path: PathBuf,
    text: String,
}

impl Source {
    fn folder(&self) -> &str {
        let first = self.path.iter().next().expect("a path");
        first.to_str().expect("a plain name")
    }

    /// The file or subfolder of its folder that it belongs to.
    fn part(&self) -> String {
        let part = self.path.iter().nth(1).expect("a file in a folder");
        part.to_string_lossy().trim_end_matches(".rs").into()
    }

    /// The path of each `use` outside a module of tests.
    fn uses(&self) -> impl Iterator<Item = &str> {
        let before_tests = self.text.split("mod tests {").next().unwrap_or_default();
        let statements = before_tests.split(';').filter_map(|text| {
            text.rsplit_once("\nuse ")
                .or(text.rsplit_once("\npub use "))
        });
        statements.map(|(_, path)| path)
    }

    /// The first name of each path that starts at the crate's root, by `crate` or by `super`.
    fn imports(&self) -> Vec<&str> {
        let depth = self.path.iter().count() - usize::from(self.path.ends_with("mod.rs"));
        let climb = "super::".repeat(depth);
        // Inside a module of tests, `super` starts one level lower.
        let before_tests = self.text.split("mod tests {").next().unwrap_or_default();
        let paths = (self.text.split("crate::").skip(1)).chain(before_tests.split(&climb).skip(1));
        paths
            .filter_map(|path| path.split([':', ';', ' ', '\n']).next())
            .collect()
    }
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).expect("a folder");
    let paths = entries.map(|entry| entry.expect("an entry").path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

fn sources() -> Vec<Source> {
    let root = repository().join("src");
    let read = |file: PathBuf| Source {
        text: fs::read_to_string(&file).expect("a source file"),
        path: file.strip_prefix(&root).expect("a path in src").to_owned(),
    };
    let all = files_under(&root).into_iter().map(read);
    all.filter(|source| source.folder() != "lib.rs").collect()
}

fn layer_of(folder: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&folder))
}

#[test]
fn each_folder_imports_only_from_the_layers_below_it() {
    for source in sources() {
        let (path, folder) = (source.path.display(), source.folder());
        let own = layer_of(folder).unwrap_or_else(|| panic!("{path} is in no layer"));
        for import in source.imports() {
            let is_below = layer_of(import).is_some_and(|layer| layer < own);
            assert!(import == folder || is_below, "{path} imports {import}");
        }
    }
}

#[test]
fn only_the_clocks_read_the_time() {
    for source in sources()
        .iter()
        .filter(|source| !source.path.ends_with("clock.rs"))
    {
        for reading in ["Instant::now", "SystemTime::now", ".elapsed()"] {
            assert!(
                !source.text.contains(reading),
                "{} has {reading}; ask the host",
                source.path.display()
            );
        }
    }
}

/// Each file or subfolder of `folder`, with the others of that folder that it imports.
fn imports_within(folder: &str, sources: &[Source]) -> BTreeMap<String, BTreeSet<String>> {
    let inside = || sources.iter().filter(|source| source.folder() == folder);
    let words = |text: &str| -> Vec<String> {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        words
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect()
    };
    let mut home_of: BTreeMap<_, _> = inside()
        .map(|source| (source.part(), source.part()))
        .collect();
    let root = inside()
        .find(|source| source.part() == "mod")
        .expect("a mod.rs");
    for import in root.uses() {
        let names = words(import);
        if home_of.get(&names[0]) == Some(&names[0]) {
            home_of.extend(names.iter().map(|name| (name.clone(), names[0].clone())));
        }
    }
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for source in
        inside().filter(|source| !["mod", "fake", "model", "tests"].contains(&&*source.part()))
    {
        let depth = source.path.iter().count() - 1 - usize::from(source.path.ends_with("mod.rs"));
        let starts = ["super::".repeat(depth), format!("crate::{folder}::")];
        let paths = source
            .uses()
            .filter_map(|path| starts.iter().find_map(|start| path.strip_prefix(start)));
        let names = paths.flat_map(|path| {
            words(path)
                .into_iter()
                .take(if path.starts_with('{') { usize::MAX } else { 1 })
        });
        let homes = names.filter_map(|name| home_of.get(&name).cloned());
        imports
            .entry(source.part())
            .or_default()
            .extend(homes.filter(|home| *home != source.part()));
    }
    imports
}

#[test]
fn the_files_of_a_folder_import_in_one_direction() {
    let sources = sources();
    for folder in LAYERS.concat() {
        let mut left = imports_within(folder, &sources);
        // Only circles, and what lies between them, survive taking away both ends.
        loop {
            let before = left.clone();
            left.retain(|name, imports| {
                imports.iter().any(|import| before.contains_key(import))
                    && before.values().any(|others| others.contains(name))
            });
            if left.len() == before.len() {
                break;
            }
        }
        assert!(left.is_empty(), "{folder} has a circle among {left:?}");
    }
}
