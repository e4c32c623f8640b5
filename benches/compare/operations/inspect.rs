//! Ways to look at pending lists.

use testkit::fixture::INCIDENT_LENGTH;
use testkit::{Client, call, cmd};

use super::Family::{Audit, Search, Statistics};
use super::{Operation, send};
use crate::data::{GROUP, HEALTHY_STREAMS, KEY};
use crate::peers;

/// Longer than any entry has been idle, so that a search walks the whole list.
const TWENTY_YEARS_MS: u64 = 20 * 365 * 86_400_000;

pub const SAMPLED: Operation =
    Operation::ours(Statistics, "STREAM.PENDINGSTATS", |client, size| {
        assert_eq!(
            call!(client, "STREAM.PENDINGSTATS", KEY, GROUP)["pending"],
            size as i64
        );
    });
pub const EXACT: Operation =
    Operation::ours(Statistics, "STREAM.PENDINGSTATS EXACT", |client, size| {
        let stats = call!(client, "STREAM.PENDINGSTATS", KEY, GROUP, "EXACT");
        assert_whole_incident(stats["examined"].int(), stats["orphans"].int(), size);
    });
pub const LUA_STATISTICS: Operation = Operation::peer(Statistics, "Lua scan", |client, size| {
    let (examined, orphans) = peers::lua::statistics(client);
    assert_whole_incident(examined, orphans, size);
});

pub const XPENDING_IDLE: Operation = Operation::peer(Search, "XPENDING IDLE", |client, _| {
    let found = call!(
        client,
        "XPENDING",
        KEY,
        GROUP,
        "IDLE",
        TWENTY_YEARS_MS,
        "-",
        "+",
        10
    );
    assert!(found.items().is_empty());
});
pub const GUARDED_XPENDING_IDLE: Operation = XPENDING_IDLE.guarded("guarded XPENDING IDLE");
pub const PENDINGSCAN: Operation = Operation::ours(Search, "STREAM.PENDINGSCAN loop", scan_to_end);

pub const AUDIT: Operation = Operation::ours(Audit, "STREAM.AUDIT", |client, _| {
    send(client, cmd!("STREAM.AUDIT"))
});
pub const CLIENT_AUDIT: Operation =
    Operation::peer(Audit, "client SCAN+XINFO loop", |client, _| {
        assert_eq!(peers::client::audit(client), HEALTHY_STREAMS);
    });

fn assert_whole_incident(examined: i64, orphans: i64, size: u64) {
    assert_eq!(
        (examined as u64, orphans as u64),
        (size, size.saturating_sub(INCIDENT_LENGTH))
    );
}

fn scan_to_end(client: &mut Client, _: u64) {
    peers::until_cursor_returns(|cursor| {
        let page = call!(
            client,
            "STREAM.PENDINGSCAN",
            KEY,
            GROUP,
            cursor,
            "IDLE",
            TWENTY_YEARS_MS
        );
        assert!(page[1].items().is_empty());
        page[0].id()
    });
}
