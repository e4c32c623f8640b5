//! Reading dead-letter queues with native commands only.

use testkit::{Client, Reply, call};

use super::jobs::JobControl;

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
