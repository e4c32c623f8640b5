//! The commands that inspect change nothing.

use testkit::{Client, Reply, Server, cmd};

use crate::support::checks::writes;
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, queue};

/// `XINFO STREAM FULL` with its times, the replication offset and the count of writes.
fn state(client: &mut Client) -> (Reply, i64, i64) {
    let offset = client.info("replication").int("master_repl_offset");
    (client.stream_full("s"), offset, writes(client))
}

#[test]
fn no_inspection_changes_any_state() {
    let server = Server::builder().config("repl-ping-replica-period 3600");
    let server = server.start();
    let _replica = server.plain_replica();
    let mut client = server.client();
    queue(SIZE).restore(&mut client, "s");
    client.pipeline(["XTRIM s MINID 300", "STREAM.DLQ ADD s dlq g why 400"]);
    let before = state(&mut client);
    client.run("WATCH s dlq");
    for command in [
        "PENDINGSTATS s",
        "PENDINGSTATS s g",
        "PENDINGSTATS s g EXACT",
        "PENDINGSCAN s g 0 ORPHANS",
        "PENDINGSCAN s g 0 CONSUMER nobody",
        "DOCTOR s",
        "DOCTOR",
        "AUDIT",
        "DLQ LIST dlq",
        "DLQ STATS dlq",
    ] {
        client.run(format!("STREAM.{command}"));
        assert!(state(&mut client) == before, "{command}");
    }
    assert!(!client.atomically([cmd!("PING")]).is_nil());
}
