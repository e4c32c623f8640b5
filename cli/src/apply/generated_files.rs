//! The sample file with seeded changes. `PROPTEST_CASES` makes the run longer.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::file::from_bytes;
use crate::units::{exact_duration, parse_duration};

const SAMPLE: &str = include_str!("../../../examples/policies.toml");

#[derive(Clone, Debug)]
enum Change {
    Remove,
    CopyTo(Index),
    SetValue(String),
    Insert(Index, Vec<u8>),
}

fn duration() -> impl Strategy<Value = String> {
    let number = "[0-9]{1,4}|[0-9]{1,21}|[0-9]\\.[0-9]{0,20}|1000|18446744073709551615";
    let term = format!("({number}) ?(ns|µs|ms|s|m|h|d|w|M|y|) ?");
    prop::string::string_regex(&format!("({term}){{0,3}}")).unwrap()
}

fn value() -> impl Strategy<Value = String> {
    let scalar = prop_oneof![
        duration().prop_map(|text| format!("\"{text}\"")),
        "-?[0-9]{1,20}|true|false|nan|1e9|0x10|2030-01-31|\\{\\}",
        r#""(skip|replay|[a*:{}é]|\\u001b|\\n|\\\\){0,4}""#,
    ];
    prop_oneof![
        3 => scalar.clone(),
        1 => prop::collection::vec(scalar, 0..4).prop_map(|items| format!("[{}]", items.join(",\n"))),
    ]
}

fn change() -> impl Strategy<Value = Change> {
    let syntax = select(b"\r\n\"'[]{}=.,#\\ \0\xef\xbb\xbf".to_vec());
    let bytes = prop::collection::vec(prop_oneof![syntax, any::<u8>()], 1..4);
    prop_oneof![
        Just(Change::Remove),
        any::<Index>().prop_map(Change::CopyTo),
        value().prop_map(Change::SetValue),
        (any::<Index>(), bytes).prop_map(|(at, bytes)| Change::Insert(at, bytes)),
    ]
}

fn changed_sample(changes: Vec<(Index, Change)>) -> Vec<u8> {
    let mut lines: Vec<Vec<u8>> = SAMPLE.lines().map(Vec::from).collect();
    for (line, change) in changes {
        let line = line.index(lines.len());
        match change {
            Change::Remove => drop(lines.remove(line)),
            Change::CopyTo(to) => lines.insert(to.index(lines.len()), lines[line].clone()),
            Change::SetValue(value) => {
                let field = lines[line].split(|&byte| byte == b'=').next().unwrap();
                lines[line] = [field, b"= ", value.as_bytes()].concat();
            }
            Change::Insert(at, bytes) => {
                let at = at.index(lines[line].len() + 1);
                lines[line].splice(at..at, bytes);
            }
        }
    }
    lines.join(&b'\n')
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_file_is_read_or_its_mistake_has_a_line(
        changes in prop::collection::vec((any::<Index>(), change()), 1..5),
    ) {
        let bytes = changed_sample(changes);
        let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
        match from_bytes("file", &bytes) {
            Ok(wishes) => for wanted in wishes.values() {
                prop_assert!(lines[wanted.line - 1].contains(&b'['));
                let settings = wanted.rules.settings();
                prop_assert!(!settings.values().any(|shown| shown.contains(char::is_control)));
            },
            Err(mistake) => {
                let mistake = mistake.to_string();
                let line = mistake.strip_prefix("file, line ").and_then(|rest| rest.split(':').next());
                match line {
                    Some(line) => prop_assert!((1..=lines.len()).contains(&line.parse()?)),
                    None => prop_assert_eq!(mistake, "file has no [[template]] and no [[policy]]"),
                }
            }
        }
    }

    #[test]
    fn a_duration_is_refused_or_reads_back_as_it_is_shown(text in duration()) {
        if let Ok(ms) = parse_duration(&text) {
            prop_assert_eq!(parse_duration(&exact_duration(ms)), Ok(ms));
        }
    }
}
