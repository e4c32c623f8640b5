//! A dangerous stream whose time to live runs out.

use testkit::{call, now_ms};

use super::*;
use crate::support::callers::{heard, listener, login};
use crate::support::checks::let_ticks_pass;

fn expiring() -> (Server, Client) {
    let setup = never_lazy(guard("protect")).config("lazyfree-lazy-expire yes");
    let (server, mut client) = settled(setup.config("notify-keyspace-events Egx"));
    plant(&mut client, "s");
    (server, client)
}

fn await_expiry(client: &mut Client) {
    eventually("the key has expired", || client.run("DBSIZE") == 0);
}

fn await_pads(client: &mut Client) {
    eventually("it is padded", || client.group_names("s").len() > 2);
}

#[test]
fn it_is_freed_in_the_background_here_and_on_a_replica_with_the_native_event() {
    let (server, mut client) = expiring();
    let replica = server.plain_replica();
    replica.catch_up_with(&server);
    // The second is set long before the guard pads the stream.
    for ms in [50, 2500] {
        plant(&mut client, "s");
        replica.catch_up_with(&server);
        let mut events = listener(&server, "__keyevent@0__:*");
        assert_frees_lazily(&mut replica.client(), 1, |_| {
            assert_frees_lazily(&mut client, 1, |client| {
                call!(client, "PEXPIRE", "s", ms);
                // This client would be the first to find it expired.
                while client.run("EXISTS s") == 1 {}
            })
        });
        assert_eq!(
            heard(&mut events),
            ["__keyevent@0__:expire s", "__keyevent@0__:expired s"]
        );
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
fn its_time_is_never_moved_and_no_command_meets_it_afterwards() {
    let (_server, mut client) = expiring();
    let at_ms = now_ms() + 1900;
    call!(client, "PEXPIREAT", "s", at_ms);
    await_pads(&mut client);
    client.pipeline(["MOVE s 1", "SELECT 1"]);
    let asked_ms = now_ms();
    assert!(client.run("PTTL s").int() <= (at_ms - asked_ms) as i64);
    let late = client.pipeline([
        "DEBUG SLEEP 2",
        "XLEN s",
        "XADD s 1-1 late 1",
        "XLEN s",
        "TTL s",
    ]);
    assert!(late[1] == 0 && late[3] == 1 && late[4] == -1, "{late:?}");
}

#[test]
fn a_stream_that_is_given_more_time_loses_its_pads() {
    let (server, mut admin) = expiring();
    let mut user = login(&server, "app", "~* +pexpire +persist");
    for extension in ["PERSIST s", "PEXPIRE s 9999000"] {
        admin.run("PEXPIRE s 1900");
        await_pads(&mut admin);
        assert_eq!(user.run(extension), 1);
        eventually("the pads have gone", || {
            admin.group_names("s") == ["audit", "g"]
        });
    }
    assert_eq!(admin.pending("s", "g"), PENDING);
}

#[test]
fn its_pads_are_no_groups_to_statistics_and_hold_no_trim_back() {
    let (_server, mut client) = expiring();
    client.run("PEXPIRE s 1900");
    await_pads(&mut client);
    assert_eq!(client.run("STREAM.PENDINGSTATS s").items().len(), 2);
    if client.has_command("XACKDEL") {
        client.pipeline([
            "XADD s 99999-1 n 1",
            "XGROUP SETID s g $",
            "XGROUP SETID s audit $",
        ]);
        assert_eq!(client.run("XDELEX s ACKED IDS 1 99999-1")[0], 1);
    }
}

#[test]
fn during_a_pause_nothing_is_written() {
    let (server, mut client) = expiring();
    let _replica = server.plain_replica();
    client.pipeline([
        "PEXPIRE s 2200",
        "CLIENT PAUSE 60000 WRITE",
        "DEBUG SLEEP 0.3",
    ]);
    let_ticks_pass(&mut client);
    assert_eq!(client.group_names("s"), ["audit", "g"]);
    client.run("CLIENT UNPAUSE");
    assert_frees_lazily(&mut client, 1, await_expiry);
}

#[test]
fn without_lazy_expiry_it_is_left_alone() {
    let (_server, mut client) = expiring();
    client.pipeline(["CONFIG SET lazyfree-lazy-expire no", "PEXPIRE s 1900"]);
    let_ticks_pass(&mut client);
    assert_eq!(client.group_names("s"), ["audit", "g"]);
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
