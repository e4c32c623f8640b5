//! A dangerous stream whose time to live runs out.

use testkit::{call, now_ms};

use super::*;
use crate::support::callers::{heard, listener, login};
use crate::support::checks::let_ticks_pass;

fn expiring() -> (Server, Client) {
    let (server, mut client) =
        settled(never_lazy(guard("protect")).config("notify-keyspace-events Egx"));
    plant(&mut client, "s");
    (server, client)
}

fn await_expiry(client: &mut Client) {
    eventually("the key has expired", || client.run("DBSIZE") == 0);
}

#[test]
fn it_is_freed_in_the_background_here_and_on_a_replica_with_the_native_event() {
    let (server, mut client) = expiring();
    let replica = server.plain_replica();
    replica.catch_up_with(&server);
    // The second is set long before the guard holds the stream.
    for ms in [1, 2500] {
        plant(&mut client, "s");
        replica.catch_up_with(&server);
        let (mut events, expired) = (
            listener(&server, "__keyevent@0__:*"),
            client.info("stats").int("expired_keys"),
        );
        assert_frees_lazily(&mut replica.client(), 1, |_| {
            assert_frees_lazily(&mut client, 1, |client| {
                let at_ms = now_ms() + 50 + ms;
                call!(client, "PEXPIREAT", "s", at_ms);
                // This client would be the first to find it expired.
                while client.run("EXISTS s") == 1 {}
                assert!(now_ms() > at_ms);
            })
        });
        let events = heard(&mut events);
        assert_eq!(events.last().expect("an event"), "__keyevent@0__:expired s");
        assert!(events.len() == 2 || !client.is_at_least(7, 0), "{events:?}");
        assert_eq!(client.info("stats").int("expired_keys"), expired + 1);
        await_expiry(&mut replica.client());
    }
}

#[test]
fn a_time_to_live_that_comes_with_the_data_or_a_rename_is_found() {
    let (_server, mut client) = expiring();
    for change in ["DEBUG RELOAD", "RENAME s t"] {
        plant(&mut client, "s");
        client.run("PEXPIRE s 2300");
        client.ask(change);
        assert_frees_lazily(&mut client, 1, await_expiry);
    }
}

#[test]
fn a_held_stream_shows_its_true_time_and_can_be_saved() {
    let (_server, mut client) = expiring();
    client.run("PEXPIRE s 1900");
    client.run("RENAME s t");
    assert!(client.run("PTTL t").int() <= 1900);
    let saved = client.run("PERSIST t") == 1;
    client.run("DEBUG SLEEP 2");
    let_ticks_pass(&mut client);
    assert_eq!(client.run("EXISTS t") == 1, saved);

    plant(&mut client, "s");
    let replies = client.pipeline([
        "MULTI",
        "PEXPIRE s 300",
        "EXPIRE s 3",
        "PEXPIRE s 300",
        "EXPIRE s 9999",
        "EXEC",
        "DEBUG SLEEP 0.4",
    ]);
    assert!(replies[5].items().iter().all(|reply| *reply == 1));
    let_ticks_pass(&mut client);
    assert!(client.run("TTL s").int() > 9000);
}

#[test]
fn an_entry_that_comes_between_the_time_and_the_tick_begins_a_new_stream() {
    let (_server, mut client) = expiring();
    assert_frees_lazily(&mut client, 1, |client| {
        client.pipeline(["PEXPIRE s 50", "DEBUG SLEEP 0.1", "XADD s 99999-1 late 1"]);
        eventually("only that entry is left", || client.run("XLEN s") == 1);
    });
    assert_eq!(client.run("TTL s"), -1);
    assert!(client.group_names("s").is_empty());
}

#[test]
fn only_a_late_entry_that_would_make_a_stream_outlives_it() {
    let (_server, mut client) = expiring();
    let ahead = format!("XADD s {} early 1", now_ms() + 500);
    client.pipeline(["PEXPIRE s 400", &ahead, "DEBUG SLEEP 0.6"]);
    await_expiry(&mut client);
    plant(&mut client, "s");
    let replies = client.pipeline([
        "PEXPIRE s 50",
        "DEBUG SLEEP 0.1",
        "XADD s NOMKSTREAM * late 1",
        "PERSIST s",
        "EXISTS s",
    ]);
    assert!(replies[3] == 0 && replies[4] == 0, "{replies:?}");
}

#[test]
fn it_does_not_expire_in_the_middle_of_a_transaction() {
    let (_server, mut client) = expiring();
    assert_frees_lazily(&mut client, 1, |client| {
        let replies = client.atomically([
            "PEXPIRE s 50",
            "DEBUG SLEEP 0.1",
            "TTL s",
            "RENAME s t",
            "XLEN t",
        ]);
        assert!(replies[2] == 0 && replies[4] == 10, "{replies:?}");
        await_expiry(client);
    });
}

#[test]
fn during_a_pause_it_waits_and_nothing_is_written() {
    let (server, mut client) = expiring();
    let _replica = server.plain_replica();
    assert_frees_lazily(&mut client, 1, |client| {
        client.pipeline(["PEXPIRE s 200", "CLIENT PAUSE 600 WRITE"]);
        eventually("the key has expired", || client.run("PTTL s") == -2);
    });
}

#[test]
fn with_the_guard_off_a_held_stream_gets_its_time_back() {
    let (_server, mut client) = expiring();
    if client.is_at_least(7, 0) {
        client.pipeline(["PEXPIRE s 1900", "CONFIG SET safestream.guard off"]);
        eventually("it shows its true time", || {
            client.run("PTTL s").int() <= 1900
        });
        assert_frees_lazily(&mut client, 0, await_expiry);
    }
}

#[test]
fn an_extension_by_a_user_without_the_stand_in_is_never_lost() {
    let (server, mut admin) = expiring();
    let mut user = login(&server, "app", "~* +pexpireat");
    let option = admin.is_at_least(7, 0).then_some("GT");
    for (extension_ms, option) in [(5003, None), (4000, option)] {
        plant(&mut admin, "s");
        let at_ms = now_ms() + 1000;
        call!(admin, "PEXPIREAT", "s", at_ms);
        let_ticks_pass(&mut admin);
        call!(
            user,
            "PEXPIREAT",
            "s",
            at_ms + extension_ms,
            Vec::from_iter(option)
        );
        let was_in_time = now_ms() < at_ms;
        eventually("the first time has passed", || now_ms() > at_ms + 100);
        assert!(admin.run("EXISTS s") == 1 || !was_in_time);
    }
}

#[test]
fn nothing_expires_while_valkey_imports() {
    let (_server, mut client) = expiring();
    client.run("PEXPIRE s 1500");
    if client.ask("CONFIG SET import-mode yes").error().is_none() {
        client.pipeline(["CLIENT IMPORT-SOURCE ON", "DEBUG SLEEP 1.6"]);
        let_ticks_pass(&mut client);
        client.run("PEXPIREAT s 5");
        let_ticks_pass(&mut client);
        assert_eq!(client.pending("s", "g"), PENDING);
    }
}
