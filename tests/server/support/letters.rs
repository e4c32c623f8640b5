//! Reading dead-letter queues with native commands only.

use testkit::fixture::Stream;
use testkit::{Client, Reply, call};

use super::jobs::JobControl;
use super::queue::{backlog, entries};

pub const HEADER: [&str; 8] = [
    "dlq:source",
    "dlq:source_id",
    "dlq:group",
    "dlq:consumer",
    "dlq:retry_count",
    "dlq:last_delivered_ms",
    "dlq:reason",
    "dlq:payload",
];

/// A stream whose only group, `g`, has every entry pending as in [`backlog`].
pub fn failing(count: i64) -> Stream {
    entries(count).group(backlog("g", count))
}

/// Dead-letters all that group `g` of `s` has pending into `dlq`.
pub fn bury_all(client: &mut Client) {
    client.complete("STREAM.DLQ SWEEP s dlq g MAXDELIVERIES 1 IDLE 0 ORPHANS");
}

/// The fields of each entry of a stream.
pub fn contents(client: &mut Client, key: &str) -> Vec<Reply> {
    let all = call!(client, "XRANGE", key, "-", "+");
    all.items().iter().map(|entry| entry[1].clone()).collect()
}

/// The fields of a record that follow its header.
pub fn payload(record: &Reply) -> &[Reply] {
    &record.items()[2 * HEADER.len()..]
}

/// The numbers of the entries recorded in `dlq`, in its order.
pub fn buried_numbers(client: &mut Client) -> Vec<i64> {
    let number = |record: &Reply| record["dlq:source_id"].id().ms as i64;
    contents(client, "dlq").iter().map(number).collect()
}

/// The entry numbers in a list of IDs, or of rows that start with one.
pub fn numbers(list: &Reply) -> Vec<i64> {
    let number = |item: &Reply| match item {
        Reply::Array(row) => row[0].id().ms as i64,
        id => id.id().ms as i64,
    };
    list.items().iter().map(number).collect()
}

pub fn numbers_up_to(last: i64, holds: impl Fn(i64) -> bool) -> Vec<i64> {
    (1..=last).filter(|&n| holds(n)).collect()
}

/// Follows a cursor from its start to its end. `page` answers a reply with the cursor first,
/// bare or as a record's first field.
pub fn pages(mut page: impl FnMut(&str) -> Reply) -> Vec<Reply> {
    let mut pages = Vec::new();
    let mut cursor = "0-0".to_owned();
    while pages.is_empty() || cursor != "0-0" {
        let reply = page(&cursor);
        let next = if reply[0] == "cursor" { 1 } else { 0 };
        cursor = reply[next].text();
        pages.push(reply);
        assert!(pages.len() < 50_000, "the cursor does not end");
    }
    pages
}
