//! `STREAM.SAFEDEL key GROUP group`.

use testkit::fixture::Group;
use testkit::{Server, call, now_ms};

use crate::support::callers::blocked_on;
use crate::support::checks::assert_mentions;
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, entries, id, queue, serving};

const DELETE: &str = "STREAM.SAFEDEL s GROUP g";

#[test]
fn the_group_gets_nothing_new_and_the_rest_stays_as_it_was() {
    let (_server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused(DELETE);
    client.run("XADD s * late 1");
    assert!(client.run("XREADGROUP GROUP g bob STREAMS s >").is_nil());
    let read = client.run("XREADGROUP GROUP other bob COUNT 1 STREAMS s >");
    assert_eq!(read[0][1][0][0].id(), id(5));

    let mut expected = client.snapshot("s").expect("the stream");
    expected.groups.remove(0);
    assert_eq!(client.finish(&job)["affected"], SIZE);
    assert_eq!(client.snapshot("s"), Some(expected));
    assert_eq!(client.run("DBSIZE"), 1);
}

#[test]
fn cancelling_gives_back_the_position_and_read_counter_but_not_the_entries() {
    let (server, mut client) = serving(&entries(SIZE + 5));
    let replica = server.plain_replica();
    client.run("XGROUP CREATE s g 0");
    client.run(format!("XREADGROUP GROUP g bob COUNT {SIZE} STREAMS s >"));
    let before = client.run("XINFO GROUPS s")[0].clone();

    let job = client.start_paused(DELETE);
    client.job("RESUME", &job);
    let ended = client.job("CANCEL", &job);
    assert_eq!(ended["state"], "cancelled");
    let after = client.run("XINFO GROUPS s")[0].clone();
    for field in ["last-delivered-id", "entries-read", "lag"] {
        assert_eq!(after.get(field), before.get(field), "{field}");
    }
    assert_eq!(after["pending"], SIZE - ended["affected"].int());
    replica.catch_up_with(&server);
    assert_eq!(replica.client().snapshot("s"), client.snapshot("s"));
    let read = client.run("XREADGROUP GROUP g bob STREAMS s >");
    assert_eq!(read[0][1].items().len(), 5);
    assert_eq!(client.run("DBSIZE"), 1);
}

#[test]
fn a_second_deletion_with_other_options_cannot_lose_the_saved_position() {
    let (_server, mut client) = serving(&queue(SIZE));
    client.start_paused(DELETE);
    client.start_paused(format!("{DELETE} FORCE IFIDLE 5"));
    for job in client.run("STREAM.JOB LIST").items() {
        client.job("CANCEL", job);
    }
    let group = &client.run("XINFO GROUPS s")[0];
    assert_eq!(group["last-delivered-id"].id(), id(SIZE));
}

#[test]
fn a_group_that_is_given_a_new_position_meanwhile_is_kept() {
    let (_server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused(DELETE);
    client.run("XGROUP SETID s g 7");
    let mut before = client.snapshot("s");
    for group in before.iter_mut().flat_map(|stream| &mut stream.groups) {
        group
            .consumers
            .retain(|name| !name.text().starts_with("safestream:fence:"));
    }
    assert_eq!(client.outcome(&job)["state"], "failed");
    assert_eq!(client.snapshot("s"), before);
}

#[test]
fn a_vast_number_of_consumers_needs_force_and_the_refusal_gives_the_estimate() {
    let crowd = Group::new("g").consumers("idle-", 15_000, now_ms());
    let (_server, mut client) = serving(&entries(1).group(crowd));
    assert_mentions(&client.fail(DELETE), &["ERR ", "FORCE", " ms"]);
    assert_eq!(client.group_names("s"), ["g"]);

    client.complete(format!("{DELETE} CONSUMER idle-7"));
    assert!(client.run(format!("{DELETE} CONSUMER idle-7")).is_nil());
    assert_eq!(client.run("XINFO GROUPS s")[0]["consumers"], 14_999);

    client.complete(format!("{DELETE} FORCE"));
    assert_eq!(client.group_names("s"), [""; 0]);
}

#[test]
fn blocked_readers_see_what_they_would_after_the_native_command() {
    let server = Server::start();
    let mut client = server.client();
    let mut seen_after = |command: &str, size| {
        client.run("DEL s");
        queue(size).restore(&mut client, "s");
        client.run("XGROUP SETID s g $");
        let readers = [
            "XREADGROUP GROUP g bob BLOCK 0 STREAMS s >",
            "XREAD BLOCK 0 STREAMS s $",
        ];
        let readers = readers.map(|read| blocked_on(&server, read));
        client.run(command);
        readers.map(|(mut reader, id)| {
            call!(client, "CLIENT", "UNBLOCK", id);
            reader.read()
        })
    };
    for (native, ours) in [
        ("DEL s", "STREAM.SAFEDEL s WAIT"),
        ("DEL s", "STREAM.SAFEDEL s LAZYFREE WAIT"),
        ("XGROUP DESTROY s g", "STREAM.SAFEDEL s GROUP g WAIT"),
        (
            "XGROUP DELCONSUMER s g bob",
            "STREAM.SAFEDEL s GROUP g CONSUMER bob WAIT",
        ),
    ] {
        let expected = seen_after(native, 10);
        for size in [10, 3000] {
            assert_eq!(seen_after(ours, size), expected, "{ours}, {size}");
        }
    }
}
