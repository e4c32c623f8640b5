//! `STREAM.SAFEDEL key GROUP group CONSUMER name`.

use testkit::{Client, Id, Reply, call};

use crate::support::checks::{assert_mentions, let_the_clock_move};
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, id, queue, serving};

const DELETE: &str = "STREAM.SAFEDEL s GROUP g CONSUMER alice";

/// Each pending entry of `g` with its owner, the time of its last delivery and its count.
fn rows(client: &mut Client) -> Vec<(Id, String, i64, i64)> {
    let row = |row: &Reply| (row[0].id(), row[1].text(), row[2].int(), row[3].int());
    let stream = client.stream_full("s");
    let pending = stream["groups"][0]["pending"].items();
    pending.iter().map(row).collect()
}

#[test]
fn the_end_state_is_that_of_the_native_command() {
    let (_server, mut client) = serving(&queue(SIZE));
    client.pipeline(["COPY s native", "XGROUP DELCONSUMER native g alice"]);
    let ended = client.complete(DELETE);
    assert_eq!(ended["total"], SIZE / 2);
    assert_eq!(ended["affected"], SIZE / 2);
    assert!(ended["orphans-dropped"].is_nil());
    assert_eq!(client.snapshot("s"), client.snapshot("native"));
}

#[test]
fn a_handover_keeps_counts_and_idle_times_and_drops_only_orphans() {
    for heir in ["bob", "newcomer"] {
        let (server, mut client) = serving(&queue(2000));
        let replica = server.plain_replica();
        client.pipeline(["XTRIM s MINID 101", "XDEL s 1001 1002"]);
        let mut expected = rows(&mut client);
        expected.retain(|row| row.1 == "bob" || (row.0 > id(100) && row.0 != id(1001)));

        let ended = client.complete(format!("{DELETE} HANDOVER {heir}"));
        assert_eq!(ended["orphans-dropped"], 51);
        assert_eq!(ended["affected"], 1000);
        replica.catch_up_with(&server);
        let found = rows(&mut client);
        assert_eq!(rows(&mut replica.client()), found);
        assert_eq!(found.len(), expected.len());
        for (found, (id, owner, delivered_ms, count)) in found.into_iter().zip(expected) {
            let owner = owner.replace("alice", heir);
            assert_eq!((found.0, found.1, found.3), (id, owner, count));
            // The idle time and the clock are read apart. The fixture's times differ by hours.
            assert!((found.2 - delivered_ms).abs() < 10_000);
        }
        assert_eq!(client.run("XINFO CONSUMERS s g")[0]["name"], "bob");
    }
}

#[test]
fn a_consumer_that_reads_on_keeps_what_it_read_and_stays() {
    for options in ["", "HANDOVER bob"] {
        let (_server, mut client) = serving(&queue(SIZE));
        let job = client.start_paused(format!("{DELETE} {options}"));
        let_the_clock_move();
        client.run("XREADGROUP GROUP g alice COUNT 1 STREAMS s >");
        call!(client, "XCLAIM", "s", "g", "alice", 0, id(SIZE - 2));

        let ended = client.outcome(&job);
        assert_eq!(ended["state"], "failed");
        assert_mentions(&ended["error"].text(), &["alice", "read"]);
        let kept = rows(&mut client).into_iter().filter(|row| row.1 == "alice");
        let kept: Vec<_> = kept.map(|row| row.0).collect();
        assert_eq!(kept, [id(SIZE - 2), id(SIZE + 1)]);
        assert_eq!(client.run("DBSIZE"), 1);
    }
}

#[test]
fn an_entry_that_another_consumer_claims_meanwhile_is_left_with_it() {
    let (_server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused(DELETE);
    call!(client, "XCLAIM", "s", "g", "bob", 0, id(SIZE - 1));
    assert_eq!(client.finish(&job)["affected"], SIZE / 2 - 1);
    assert_eq!(client.pending("s", "g"), SIZE / 2 + 1);
}

#[test]
fn a_consumer_that_holds_nothing_goes_at_once() {
    let (_server, mut client) = serving(&queue(SIZE));
    let before = client.snapshot("s");
    client.run("XGROUP CREATECONSUMER s g carol");
    let ended = client.complete("STREAM.SAFEDEL s GROUP g CONSUMER carol");
    assert_eq!(ended["affected"], 0);
    assert_eq!(client.snapshot("s"), before);
}
