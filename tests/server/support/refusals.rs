//! Showing that a command changed nothing.

use std::collections::BTreeMap;

use testkit::{Client, Reply, call};

use super::jobs::assert_mentions;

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
