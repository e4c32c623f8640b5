//! The same generated work goes to a server with the module and to one without. `SEED` chooses it.

mod above;
mod below;
mod concurrent;
mod work;

use testkit::{Command, call};

use super::*;
use crate::support::circumstances::Setup;

fn line(user: usize, command: &Command, reply: Reply) -> String {
    let (command, reply) = (format!("{command:?}"), in_whole_hours(reply));
    format!("user{user} {command:.100}: {reply:?}")
}

/// Every key, with its time to live in whole hours. No command changes `big`.
fn final_state(client: &mut Client, setup: Setup) -> Vec<String> {
    let mut lines = Vec::new();
    for db in 0..setup.databases() {
        call!(client, "SELECT", db);
        let mut keys = client.run("KEYS *").texts();
        keys.sort();
        for key in keys {
            let (kind, ttl) = (call!(client, "TYPE", key), call!(client, "TTL", key).int());
            let stream = (kind == "stream" && key != "big").then(|| client.snapshot(&key));
            lines.push(format!(
                "{db} {key} {kind:?} {} {stream:?}",
                ttl.div_euclid(3600)
            ));
        }
    }
    lines
}

#[track_caller]
fn assert_same_lines(found: &[String], expected: &[String], run: &str) {
    for (number, (found_line, expected_line)) in found.iter().zip(expected).enumerate() {
        let before = found[number.saturating_sub(12)..number].iter();
        let before: Vec<_> = before.map(|line| format!("{line:.200}")).collect();
        assert!(
            found_line == expected_line,
            "{run}, line {number}:\n{found_line:.900}\nand not\n{expected_line:.900}\nafter\n{}",
            before.join("\n")
        );
    }
    assert_eq!(found.len(), expected.len(), "{run}");
}
