//! `RECREATE`.

use super::*;
use crate::support::callers::{Route, blocked_on, login};
use crate::support::checks::{assert_mentions, let_ticks_pass};

const READ: &str = "XREADGROUP GROUP g a COUNT 9 STREAMS s >";

#[test]
fn a_read_of_new_entries_makes_the_group_at_the_start_and_the_stream_too() {
    let (server, mut client) = or_refused!(ruled(&format!("{RETRY} MAXPENDING 2 RECREATE"), 3));
    for route in [Route::Direct, Route::Multi, Route::Script] {
        client.run("XGROUP DESTROY s g");
        assert_eq!(delivered(&route.ask(&mut client, READ)), [1, 2]);
    }
    client.run("DEL s");
    assert!(client.run("STREAM.RECEIVE s g a").items().is_empty());
    assert_eq!(
        (client.group_names("s"), client.stat("groups_recreated")),
        (vec!["g".into()], 4)
    );
    server.wait_for_log("group-recreated db=0 key=s group=g");
}

#[test]
fn a_worker_that_creates_the_group_itself_skips_nothing() {
    let (_server, mut client) = or_refused!(ruled("RECREATE", 2));
    for route in [Route::Direct, Route::Multi, Route::Script] {
        client.run("XGROUP DESTROY s g");
        assert_eq!(route.ask(&mut client, "XGROUP CREATE s g $ MKSTREAM"), "OK");
        assert_eq!(delivered(&client.run(READ)), [1, 2]);
    }
    assert!(client.fail("XGROUP CREATE s g $").starts_with("BUSYGROUP"));
    client.pipeline([
        "XGROUP DESTROY s g",
        "XGROUP CREATE s g 1",
        "XGROUP CREATE s other $",
    ]);
    assert_eq!(delivered(&client.run(READ)), [2]);
    assert!(delivered(&client.run("XREADGROUP GROUP other a STREAMS s >")).is_empty());
}

#[test]
fn every_other_error_is_the_native_one() {
    let (_server, mut client) = or_refused!(ruled("RECREATE", 0));
    let plain = Server::builder().without_module().start();
    for (change, read) in [
        ("DEL s", "XPENDING s g"),
        ("DEL s", "XREADGROUP GROUP other a STREAMS s >"),
        ("DEL s", "XREADGROUP GROUP g a STREAMS t\u{e9} s > >"),
        ("SET s text", READ),
    ] {
        let [ours, native] = [&mut client, &mut plain.client()].map(|client| {
            client.run(change);
            client.fail(read)
        });
        assert_eq!(ours, native);
    }
    client.pipeline(["DEL s", "STREAM.POLICY DEL s g"]);
    assert!(client.fail(READ).starts_with("NOGROUP"));
}

#[test]
fn a_blocked_reader_goes_on_waiting() {
    let (server, mut client) = or_refused!(ruled("RECREATE", 0));
    for loss in ["XGROUP DESTROY s g", "DEL s", "PEXPIRE s 1"] {
        let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP g a BLOCK 0 STREAMS s >");
        client.run(loss);
        let_ticks_pass(&mut client);
        let id = client.run("XADD s * n 0").id();
        assert_eq!(delivered(&reader.read()), [id.ms as i64], "{loss}");
        call!(client, "XDEL", "s", id);
    }
}

#[test]
fn it_takes_the_right_to_create_a_group_and_room_for_one() {
    let (server, mut client) = or_refused!(ruled("RECREATE", 0));
    let mut user = login(&server, "user", "~* +@all -xgroup");
    assert_mentions(
        &user.fail("STREAM.POLICY SET s g RECREATE"),
        &["NOPERM", "XGROUP"],
    );
    client.pipeline(["DEL s", "CONFIG SET maxmemory 1"]);
    assert!(client.fail(READ).starts_with("NOGROUP"));
}

#[test]
fn a_worker_that_starts_with_what_is_pending_gets_past_that() {
    let (_server, mut client) = or_refused!(ruled("RECREATE", 1));
    for first in ["XREADGROUP GROUP g a STREAMS s 0", "XAUTOCLAIM s g a 9 0"] {
        client.run("XGROUP DESTROY s g");
        client.run(first);
        assert_eq!(client.group_names("s"), ["g"]);
    }
}

#[test]
fn a_backlog_is_bounded_before_the_first_read() {
    for setting in ["STREAM.POLICY SET s g", "STREAM.TEMPLATE SET t s g"] {
        let (_server, mut client) = or_refused!(ruled(RETRY, 0));
        client.pipeline([
            "STREAM.POLICY DEL s g".into(),
            format!("{setting} RECREATE MAXBACKLOG 3"),
            "DEL s".into(),
        ]);
        assert!(client.run("XADD s NOMKSTREAM * n 0").is_nil() && client.run("EXISTS s") == 0);
        client.pipeline((1..=3).map(|n| format!("XADD s MAXLEN 1 {n} n {n}")));
        assert!(client.fail("XADD s 4 n 4").starts_with("BACKLOGFULL"));
        assert_eq!(delivered(&client.run(READ)), [1, 2, 3]);
    }
}
