//! Blocked readers, beyond what the differential test compares.

use super::*;
use crate::support::callers::blocked_on;
use crate::support::checks::assert_mentions;

const WAIT: &str = "XREADGROUP GROUP g waiting COUNT 1 BLOCK 0 STREAMS s >";

#[test]
fn readers_are_not_bound_by_max_waiters_and_get_due_entries_in_the_order_that_they_came() {
    let setup = Server::builder().module_args("max-waiters 1");
    let (server, mut client) = or_refused!(ruled_from(setup, RETRY, 20));
    read(&mut client, "dead", 20);
    let (_without_acks, _) = blocked_on(
        &server,
        "XREADGROUP GROUP g other NOACK BLOCK 0 STREAMS s >",
    );
    let mut readers: Vec<_> = (0..20).map(|_| blocked_on(&server, WAIT).0).collect();
    assert_eq!(
        [
            client.stat("blocked_readers"),
            client.stat("waiting_clients")
        ],
        [21, 0]
    );
    expire(&mut client, &Vec::from_iter(1..=20));
    assert!(
        readers
            .iter_mut()
            .flat_map(|reader| delivered(&reader.read()))
            .eq(1..=20)
    );
    assert_eq!(client.stat("blocked_readers"), 1);
}

#[test]
fn a_reader_that_has_gone_is_given_nothing() {
    let (server, mut client) = or_refused!(ruled(RETRY, 1));
    read(&mut client, "dead", 1);
    drop(blocked_on(&server, WAIT));
    let (_killed, id) = blocked_on(&server, WAIT);
    eventually("the first has gone", || client.stat("blocked_readers") == 1);
    client.pipeline([
        cmd!("XCLAIM", "s", "g", "dead", 0, 1, "IDLE", HOUR_MS, "JUSTID"),
        cmd!("CLIENT", "KILL", "ID", id),
    ]);
    assert_eq!(read(&mut client, "b", 1), [1]);
    assert_eq!(
        (holder(&mut client, 1), client.stat("blocked_readers")),
        (("b".into(), 2), 0)
    );
}

#[test]
fn a_reader_that_has_just_got_its_reply_is_not_unblocked_a_second_time() {
    let (server, mut client) = or_refused!(ruled(RETRY, 0));
    for (number, how) in [(1, "ERROR"), (2, "TIMEOUT")] {
        let (mut reader, id) = blocked_on(&server, WAIT);
        let replies = client.pipeline([
            cmd!("XADD", "s", number, "n", number),
            cmd!("CLIENT", "UNBLOCK", id, how),
        ]);
        assert_eq!(
            (delivered(&reader.read()), replies[1].int()),
            (vec![number], 0)
        );
        assert_eq!(reader.run("PING"), "PONG");

        reader.send(WAIT);
        eventually("it is blocked again", || {
            client.stat("blocked_readers") == 1
        });
        assert_eq!(call!(client, "CLIENT", "UNBLOCK", id, how), 1);
    }
}

#[test]
fn nothing_is_delivered_during_a_client_pause_and_all_of_it_afterwards() {
    let (server, mut client) = or_refused!(ruled(RETRY, 1));
    let _replica = server.plain_replica();
    read(&mut client, "dead", 1);
    let mut readers = [0; 2].map(|_| blocked_on(&server, WAIT).0);
    client.atomically([
        "XCLAIM s g dead 0 1 IDLE 3600000 JUSTID",
        "XADD s 2 n 2",
        "CLIENT PAUSE 60000 WRITE",
    ]);
    assert!(client.run("XREAD BLOCK 150 STREAMS nothing $").is_nil());
    assert_eq!(client.stat("blocked_readers"), 2);
    client.run("CLIENT UNPAUSE");
    assert_eq!(
        readers.each_mut().map(|reader| delivered(&reader.read())),
        [[1], [2]]
    );
}

#[test]
fn a_pause_that_times_out_on_an_idle_server_is_no_error_for_a_reader() {
    let (server, mut client) = or_refused!(ruled(RETRY, 10));
    read(&mut client, "dead", 10);
    for number in 1..=10 {
        let (mut reader, _) = blocked_on(&server, WAIT);
        client.pipeline([
            cmd!(
                "XCLAIM",
                "s",
                "g",
                "dead",
                0,
                number,
                "IDLE",
                HOUR_MS - 40,
                "JUSTID"
            ),
            cmd!("CLIENT", "PAUSE", 20, "WRITE"),
        ]);
        assert_eq!(delivered(&reader.read()), [number]);
        call!(client, "XACK", "s", "g", number);
    }
}

#[test]
fn many_readers_share_a_burst_with_each_entry_delivered_once() {
    let (server, mut client) = or_refused!(ruled(RETRY, 0));
    let mut readers: Vec<_> = (0..300).map(|_| server.client()).collect();
    readers
        .iter_mut()
        .for_each(|reader| reader.send("XREADGROUP GROUP g w BLOCK 0 STREAMS s >"));
    eventually("all are blocked", || client.stat("blocked_readers") == 300);
    call!(
        client,
        "EVAL",
        "for n = 1, 30000 do redis.call('XADD', 's', n, 'n', n) end",
        1,
        "s"
    );
    let mut all: Vec<_> = readers
        .iter_mut()
        .flat_map(|reader| delivered(&reader.read()))
        .collect();
    all.sort_unstable();
    assert!(all.into_iter().eq(1..=30_000));
}

#[test]
fn a_panic_while_waking_a_reader_is_an_error_for_that_reader_alone() {
    let (mut server, mut client) =
        or_refused!(ruled_from(Server::builder().debug_module(), RETRY, 0));
    server.expect_faults();
    let [mut first, mut second] = [0; 2].map(|_| blocked_on(&server, WAIT).0);
    client.run("STREAM.FAULT ready");
    add(&mut client, [1]);
    assert_mentions(first.read().error().expect("an error"), &["internal error"]);
    assert_eq!(delivered(&second.read()), [1]);
}

#[test]
fn the_module_unloads_once_its_readers_have_gone_and_carries_on_when_it_is_loaded_again() {
    let (server, mut client) = or_refused!(ruled("MAXPENDING 1", 2));
    read(&mut client, "a", 1);
    let reader = blocked_on(&server, WAIT);
    client.fail("MODULE UNLOAD safestream");
    drop(reader);
    if !client.can_unload() {
        return;
    }
    eventually("it unloads", || {
        client.ask("MODULE UNLOAD safestream").error().is_none()
    });
    let load = cmd!(
        "MODULE",
        "LOAD",
        testkit::paths::module().display().to_string()
    );
    assert!(client.pipeline([load, "XREADGROUP GROUP g a STREAMS s >".into()])[1].is_nil());
}
