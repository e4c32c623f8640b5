//! Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use safestream_common::text::label;

/// The lines of each metric, under the module's name for it, with `group_` before that of a group.
#[derive(Default)]
pub struct Page(BTreeMap<String, String>);

/// Prometheus has times in seconds. Answers the name, and how many of the module's units make one.
fn in_base_unit(name: &str) -> (String, f64) {
    match name.rsplit_once('_') {
        Some((stem, "ms")) => (format!("safestream_{stem}_seconds"), 1e3),
        Some((stem, "us")) => (format!("safestream_{stem}_seconds"), 1e6),
        _ => (format!("safestream_{name}"), 1.0),
    }
}

/// Its type and its help.
fn describe(metric: &str) -> (&'static str, String) {
    let mut rows = include_str!("names.txt").lines();
    match rows.find_map(|row| row.strip_prefix(metric)?.strip_prefix(' ')?.split_once(' ')) {
        Some(("gauge", help)) => ("gauge", format!("{help}.")),
        // The type `counter` takes a name that ends in `_total`, and these have redis_exporter's names.
        Some((_, help)) => (
            "untyped",
            format!("{help}, since the module was loaded. A counter."),
        ),
        None => ("untyped", "A figure of a newer module.".into()),
    }
}

impl Page {
    /// `name` is as in `STREAM.METRICS`, where names from the data are encoded already. One that is
    /// not would break the whole page, and is left out.
    pub fn add(&mut self, node: &str, name: &str, value: u64) {
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\"\\".contains(&byte);
        let (metric, labels) = match Vec::from_iter(name.split('|'))[..] {
            _ if !name.bytes().all(is_plain) => return,
            [metric] => (metric.to_owned(), String::new()),
            [metric, db, stream, group] => (
                format!("group_{metric}"),
                format!(r#",db="{db}",stream="{stream}",group="{group}""#),
            ),
            _ => return,
        };
        let ((name, units), node) = (in_base_unit(&metric), label(node.as_bytes()));
        let _ = writeln!(
            self.0.entry(metric).or_default(),
            r#"{name}{{node="{node}"{labels}}} {}"#,
            value as f64 / units
        );
    }

    pub fn text(&self) -> String {
        let family = |(metric, lines): (&String, &String)| {
            let ((name, _), (kind, help)) = (in_base_unit(metric), describe(metric));
            format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}")
        };
        self.0.iter().map(family).collect()
    }
}
