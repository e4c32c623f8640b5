//! Showing what a reply says, and that nothing changed.

use std::collections::BTreeMap;

use testkit::{Client, Reply, call, eventually, now_ms};

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text:?}");
    }
}

/// Lets the server's timers and cron fire, before a check that they changed nothing.
pub fn let_ticks_pass(client: &mut Client) {
    assert!(client.run("XREAD BLOCK 150 STREAMS nothing $").is_nil());
}

/// Puts what happens next in a later millisecond than all that has happened.
pub fn let_the_clock_move() {
    let started = now_ms();
    eventually("the clock moves on", || now_ms() > started + 2);
}

/// A count that every write raises.
pub fn writes(client: &mut Client) -> i64 {
    client
        .info("persistence")
        .int("rdb_changes_since_last_save")
}

/// Every key of the database, serialized. A stream's form includes its groups and their times.
pub fn everything(client: &mut Client) -> BTreeMap<Vec<u8>, Reply> {
    let keys = client.run("KEYS *");
    let dump = |key: &Reply| (key.bytes().to_vec(), call!(client, "DUMP", key));
    keys.items().iter().map(dump).collect()
}

/// Each line is `command | code | what the error names`, the command without its `STREAM.`.
#[track_caller]
pub fn assert_refused(client: &mut Client, table: &str) {
    let before = everything(client);
    for row in table.lines() {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let error = client.fail(format!("STREAM.{}", cells[0]));
        assert_eq!(error.split(' ').next(), Some(cells[1]), "{row}: {error}");
        assert_mentions(&error, &cells[2..]);
        assert!(everything(client) == before, "{row} changed something");
    }
}
