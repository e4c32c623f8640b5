//! A delivery count past 2^63-1, which servers before Redis 8.8 print as negative.

use testkit::{Client, Server};

use crate::support::cases::cases;
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, numbers, queue, serving_from};

fn overflow_count(client: &mut Client, key: &str, entry: i64) {
    client.pipeline([
        format!("XCLAIM {key} g alice 0 {entry} RETRYCOUNT {}", i64::MAX),
        format!("XCLAIM {key} g alice 0 {entry} IDLE 9000000"),
    ]);
}

#[test]
fn every_job_gets_past_it() {
    let server = Server::start();
    let mut client = server.client();
    for case in cases("") {
        case.prepare(&mut client);
        // Entry 9 is alice's, and already qualifies for the purge and the sweep.
        overflow_count(&mut client, &case.key, 9);
        assert_eq!(client.complete(case.command())["affected"], case.affected());
    }
}

#[test]
fn it_counts_as_the_largest_count_and_a_guarded_scan_prints_it_as_the_server_does() {
    let setup = Server::builder().module_args("guard-threshold 100");
    let (server, mut client) = serving_from(setup, &queue(SIZE));
    overflow_count(&mut client, "s", 1);
    let stats = client.run("STREAM.PENDINGSTATS s g EXACT");
    assert_eq!(stats["deliveries"]["max"], i64::MAX);
    assert_eq!(stats["deliveries-histogram"][6][1], 1);
    assert_eq!(
        client.run("STREAM.PENDINGSCAN s g 0 COUNT 1")[1][0][3],
        i64::MAX
    );

    let native = client.run("XPENDING s g - + 1")[0][3].clone();
    assert_eq!(
        server.client().run("XPENDING s g IDLE 1 - + 200")[0][3],
        native
    );
    assert_eq!(client.stat("guard_protected"), 1);

    let reclaimed = client.run("STREAM.RECLAIM s g bob 0 COUNT 1 DLQ dlq MAXDELIVERIES 99");
    assert_eq!(numbers(&reclaimed["dead-lettered"]), [1]);
}
