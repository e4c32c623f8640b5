//! What the guard sends to replicas and the AOF, and what it does with commands from them.

use testkit::{Snapshot, call, cmd};

use super::*;
use crate::support::callers::{Route, login};
use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::memory::used_memory;
use crate::support::persistence::Files;

const KEYS: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Each dangerous command is followed by one that goes wrong if it was refused or put off.
fn destroy_and_recreate(client: &mut Client) {
    KEYS.iter().for_each(|key| plant(client, key));
    client.pipeline([
        "DEL a",
        "XADD a 1-1 n 1",
        "UNLINK b",
        "XGROUP CREATE b g 0 MKSTREAM",
        "XGROUP DESTROY c g",
        "XGROUP CREATE c g 0",
        "XGROUP DELCONSUMER d g alice",
        "XCLAIM d g alice 0 2-0",
    ]);
    client.atomically(["DEL e", "XADD e 1-1 n 1"]);
}

fn state(server: &Server) -> [Option<Snapshot>; 5] {
    let mut client = server.client();
    KEYS.map(|key| client.snapshot(key))
}

#[test]
fn a_replica_without_the_module_frees_in_the_background_too() {
    let (primary, mut client) = settled(guard("protect"));
    let replica = primary.plain_replica();
    client.run("SELECT 3");
    for route in Route::ALL {
        plant(&mut client, "s");
        assert_frees_lazily(&mut replica.client(), 1, |_| {
            route.run(&mut client, "DEL s");
            replica.catch_up_with(&primary);
        });
    }
    assert!(!replica.client().info("keyspace").0.contains("db"));
}

#[test]
fn only_native_commands_reach_replicas_and_the_aof() {
    for mode in ["warn", "protect"] {
        let (mut primary, mut client) = settled(Files::AofOfCommands.on(guard(mode)));
        let replica = primary.plain_replica();
        destroy_and_recreate(&mut client);
        assert_eq!(interventions(&mut client).iter().sum::<i64>(), 5);
        replica.catch_up_with(&primary);
        let expected = state(&primary);
        assert!(state(&replica) == expected, "{mode}");
        assert_eq!(
            replica
                .client()
                .info("stats")
                .int("unexpected_error_replies"),
            0
        );
        drop(replica);
        primary.restart_with(ServerBuilder::without_module);
        assert!(state(&primary) == expected, "{mode}");
    }
}

#[test]
fn commands_from_the_primary_or_the_aof_are_applied_as_they_came() {
    let mut primary = Files::AofOfCommands
        .on(Server::builder().without_module())
        .start();
    let replicas = MODES.map(|mode| primary.replica_from(guard(mode)));
    destroy_and_recreate(&mut primary.client());
    let groups = |server: &Server| KEYS.map(|key| server.client().ask(format!("XPENDING {key} g")));
    let expected = groups(&primary);
    let assert_untouched = |server: &Server| {
        assert_eq!(interventions(&mut server.client()), [0, 0, 0]);
        // A snapshot would be refused.
        assert_eq!(groups(server), expected);
        assert_eq!(server.client().stat("jobs_started"), 0);
    };
    for replica in replicas {
        replica.catch_up_with(&primary);
        assert_untouched(&replica);
    }
    for mode in MODES {
        primary.restart_with(|_| Files::AofOfCommands.on(guard(mode)));
        assert_untouched(&primary);
    }
}

#[test]
fn a_replica_slices_idle_scans_and_still_refuses_writes() {
    let (primary, mut client) = settled(guard("protect"));
    let replica = primary.replica_from(guard("protect"));
    plant(&mut client, "s");
    replica.catch_up_with(&primary);
    let mut reader = replica.client();
    assert_eq!(reader.run(IDLE_SCAN).items().len(), 0);
    for command in ["DEL s", DESTROY, "STREAM.GUARD.DEL s"] {
        assert_mentions(&reader.fail(command), &["READONLY"]);
    }
    assert_eq!(interventions(&mut reader), [1, 0, 0]);
}

#[test]
fn a_guarded_command_waits_out_a_pause_of_writes() {
    let (primary, mut client) = settled(guard("protect"));
    let _replica = primary.plain_replica();
    plant(&mut client, "s");
    plant(&mut client, "t");
    client.run("CLIENT PAUSE 60000 WRITE");
    let callers = ["DEL t", DESTROY].map(|command| {
        let mut caller = primary.client();
        caller.send(command);
        caller
    });
    let_ticks_pass(&mut client);
    assert_eq!(
        [client.pending("s", "g"), client.pending("t", "g")],
        [PENDING; 2]
    );
    assert_frees_lazily(&mut client, 2, |client| {
        client.run("CLIENT UNPAUSE");
        for mut caller in callers {
            assert_eq!(caller.read(), 1);
        }
    });
}

/// Redis 7.0 deletes an expired key when the filter looks at it, and queues that for replicas. If
/// the command is then not run, the queue is still full when an eviction asserts that it is empty.
#[test]
fn looking_at_an_expired_key_for_a_command_that_never_runs_does_not_crash_an_eviction() {
    let setup = guard("protect").module_args("monitor-interval-ms 0");
    let (primary, mut client) = settled(setup.config("maxmemory-policy allkeys-lru"));
    let replica = primary.plain_replica();
    client.run("DEBUG SET-ACTIVE-EXPIRE 0");
    for command in ["DEL s", DESTROY, IDLE_SCAN, "RENAME s t"] {
        let mut queued = primary.client();
        queued.run("MULTI");
        for mut caller in [queued, login(&primary, "app", "+ping")] {
            client.pipeline([
                "CONFIG SET maxmemory 0",
                "SET victim 1",
                "XGROUP CREATE s g 0 MKSTREAM",
                "PEXPIRE s 1",
            ]);
            let limit = used_memory(&mut client) + (1 << 20);
            call!(client, "CONFIG", "SET", "maxmemory", limit);
            client.run("DEBUG SLEEP 0.005");

            let reply = caller.ask(command);
            assert!(reply == "QUEUED" || reply.error().is_some(), "{reply:?}");
            // Its argument alone takes the server over the limit.
            client.ask(cmd!("EXISTS", vec![0_u8; 4 << 20]));
            assert_eq!(client.run("DBSIZE"), 0);
        }
    }
    assert!(client.info("stats").int("evicted_keys") >= 8);
    replica.catch_up_with(&primary);
    assert_eq!(replica.client().run("DBSIZE"), 0);
}
