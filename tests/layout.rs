//! The rules on the source's shape that docs/architecture.md states.

use std::fs;
use std::path::{Path, PathBuf};

use testkit::paths::repository;

/// From the bottom up. The folders of one layer may not import each other.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["host"],
    &["stream"],
    &["stored"],
    &["work"],
    &["catalog"],
    &["rules"],
    &["lease"],
    &["recovery", "teardown"],
    &["delivery", "inspect"],
    &["guard", "monitor", "policy"],
    &["runtime"],
    &["commands"],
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
