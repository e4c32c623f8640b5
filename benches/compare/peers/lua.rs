//! Loops of Lua scripts, one page a call.

use testkit::{Client, Command, Reply, call, cmd};

use super::{PAGE, PAYLOAD_PAGE};
use crate::data::{DLQ, GROUP, IDLE_MS, KEY, MAX_DELIVERIES};

pub fn drain(client: &mut Client) {
    each_page(client, include_str!("drain.lua"), cmd!(GROUP, PAGE), |_| ());
}

/// The entries examined and the orphans among them. Merging the histograms would cost the server nothing more.
pub fn statistics(client: &mut Client) -> (i64, i64) {
    let (mut examined, mut orphans) = (0, 0);
    each_page(
        client,
        include_str!("statistics.lua"),
        cmd!(GROUP, PAGE, IDLE_MS),
        |page| {
            examined += page[1].int();
            orphans += page[2].int();
        },
    );
    (examined, orphans)
}

pub fn sweep(client: &mut Client) {
    let args = cmd!(GROUP, PAYLOAD_PAGE, IDLE_MS, MAX_DELIVERIES);
    each_page(client, include_str!("sweep.lua"), args, |_| ());
}

pub fn redrive(client: &mut Client) {
    each_page(
        client,
        include_str!("redrive.lua"),
        cmd!(GROUP, PAYLOAD_PAGE),
        |_| (),
    );
}

/// A script gets the stream and its dead-letter queue as keys, and where to start before `args`.
/// It answers an array that begins with the last ID that it saw, or nil at the end.
fn each_page(client: &mut Client, script: &str, args: Command, mut take: impl FnMut(&Reply)) {
    let sha = call!(client, "SCRIPT", "LOAD", script);
    let mut start = String::from("-");
    loop {
        let page = call!(client, "EVALSHA", sha, 2, KEY, DLQ, start, args);
        if page.is_nil() {
            return;
        }
        take(&page);
        start = format!("({}", page[0].id());
    }
}
