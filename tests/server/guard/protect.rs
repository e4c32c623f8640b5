//! What `protect` makes of each dangerous command.

use testkit::fixture::{Group, INCIDENT_GROUP, incident};
use testkit::{Command, Reply, Server, call, eventually, now_ms};

use super::*;
use crate::support::callers::{Route, blocked_on, heard, listener};
use crate::support::checks::assert_mentions;
use crate::support::queue::{HOUR_MS, SIZE};

#[test]
fn the_default_settings_free_the_incident_in_the_background() {
    let (_server, mut client) = settled(Server::builder());
    incident(20_000).restore(&mut client, "s");
    assert_frees_lazily(&mut client, 1, |client| assert_eq!(client.run("DEL s"), 1));
    assert_eq!(interventions(&mut client), [1, 0, 0]);
}

#[test]
fn del_and_unlink_remove_the_key_at_once_by_every_route_in_any_database() {
    let (_server, mut client) = settled(guard("protect"));
    for (route, db) in Route::ALL.into_iter().zip([0, 7, 15]) {
        call!(client, "SELECT", db);
        for command in ["DEL s", "UNLINK s", "dEl s"] {
            plant(&mut client, "s");
            assert_frees_lazily(&mut client, 1, |client| {
                assert_eq!(route.run(client, command), 1);
                assert_eq!(client.run("DBSIZE"), 0);
            });
            assert_mentions(&client.run("CLIENT INFO").text(), &[&format!(" db={db} ")]);
        }
    }
    assert_eq!(interventions(&mut client), [9, 0, 0]);
}

#[test]
fn several_keys_of_mixed_types_keep_their_count_and_their_events() {
    let (server, mut client) = settled(guard("protect").config("notify-keyspace-events Eg"));
    client.pipeline([
        "SET text 1",
        "RPUSH list 1",
        "XADD small * n 1",
        "SET kept 1",
    ]);
    let odd = b"\xff\0 %s\r\n";
    plant(&mut client, "s");
    holding(PENDING).restore(&mut client, odd);
    let mut events = listener(&server, "__keyevent@0__:*");
    assert_frees_lazily(&mut client, 2, |client| {
        let deleted = call!(
            client, "DEL", "text", "s", "missing", "list", "s", odd, "small"
        );
        assert_eq!(deleted, 5);
    });
    assert_eq!(client.run("KEYS *").texts(), ["kept"]);
    let order = ["text", "s", "list", &String::from_utf8_lossy(odd), "small"];
    assert_eq!(
        heard(&mut events),
        order.map(|key| format!("__keyevent@0__:del {key}"))
    );
}

#[test]
fn the_threshold_counts_pending_entries_and_consumers_of_all_groups() {
    let (_server, mut client) = settled(guard("protect"));
    let crowd = |count| Group::new("g").consumers("c", count as usize, now_ms());
    // `backlog` has two consumers.
    let spread = holding(THRESHOLD / 2).group(backlog("h", THRESHOLD / 2));
    for (stream, lazily) in [
        (holding(THRESHOLD - 3), 0),
        (holding(THRESHOLD - 2), 1),
        (entries(1).group(crowd(THRESHOLD - 1)), 0),
        (entries(1).group(crowd(20_000)), 1),
        (spread, 1),
    ] {
        stream.replace(&mut client, "s");
        assert_frees_lazily(&mut client, lazily, |client| {
            assert_eq!(client.run("DEL s"), 1)
        });
    }
    assert_eq!(interventions(&mut client), [3, 0, 0]);
}

#[test]
fn a_namesake_in_another_database_is_deleted_natively_and_alone() {
    for mode in MODES {
        let (_server, mut client) = settled(guard(mode));
        plant(&mut client, "s");
        client.run("SELECT 1");
        for route in Route::ALL {
            client.run("SET s text");
            assert_mentions(&route.fail(&mut client, DESTROY), &["WRONGTYPE"]);
            assert_eq!(route.run(&mut client, "DEL s"), 1);
            assert_eq!(route.run(&mut client, "DEL s"), 0);
            assert_mentions(&route.fail(&mut client, IDLE_SCAN), &["NOGROUP"]);
            holding(4).restore(&mut client, "s");
            assert_eq!(route.run(&mut client, IDLE_SCAN), Reply::Array(vec![]));
            assert_eq!(route.run(&mut client, DELCONSUMER), 2);
            assert_eq!(route.run(&mut client, DESTROY), 1);
        }
        client.run("SELECT 0");
        assert_eq!(client.pending("s", "g"), PENDING);
        assert_eq!(interventions(&mut client), [0, 0, 0], "{mode}");
    }
}

#[test]
fn deleting_works_over_maxmemory_and_breaks_a_watch() {
    let (server, mut client) = settled(guard("protect"));
    plant(&mut client, "s");
    plant(&mut client, "t");
    let mut watcher = server.client();
    watcher.pipeline(["WATCH t", "MULTI"]);
    client.run("CONFIG SET maxmemory 1");
    assert_eq!(client.run(DELCONSUMER), PENDING / 2);
    assert_eq!(client.run(DESTROY), 1);
    assert_frees_lazily(&mut client, 1, |client| assert_eq!(client.run("DEL t"), 1));
    client.run("CONFIG SET maxmemory 0");
    assert!(watcher.run("EXEC").is_nil());
}

#[test]
fn xgroup_becomes_a_job_and_its_caller_waits_for_the_native_reply() {
    for (command, reply, consumers) in [(DESTROY, 1, None), (DELCONSUMER, SIZE / 2, Some("bob"))] {
        let (server, mut client) = slow_guard();
        let (mut caller, _) = blocked_on(&server, command);
        caller.send("XINFO CONSUMERS s g");
        let job = client.run("STREAM.JOB LIST")[0].clone();
        assert!(job["key"] == "s" && job["group"] == "g", "{job:?}");
        assert_mentions(&job["started-by"].text(), &["127.0.0.1:"]);

        assert_eq!(caller.read(), reply);
        let after = caller.read();
        match consumers {
            None => assert_mentions(after.error().expect("no group"), &["NOGROUP"]),
            Some(name) => assert!(after.items().len() == 1 && after[0]["name"] == name),
        }
        assert_eq!(client.job("INFO", &job)["state"], "done");
        assert_eq!(client.run("XLEN s"), 10);
        assert_eq!(client.run("KEYS *").texts(), ["s"]);
        assert_eq!(interventions(&mut client), [1, 0, 0]);
    }
}

#[test]
fn a_cancelled_job_answers_an_error_and_a_lost_caller_leaves_it_running() {
    let (server, mut client) = slow_guard();
    let (mut caller, _) = blocked_on(&server, DESTROY);
    let job = client.run("STREAM.JOB LIST")[0].clone();
    client.job("CANCEL", &job);
    assert_mentions(
        caller.read().error().expect("an error"),
        &[&job["id"].text()],
    );
    assert_eq!(client.group_names("s"), ["audit", "g"]);

    drop(blocked_on(&server, DESTROY));
    eventually("the group is gone", || client.group_names("s") == ["audit"]);
}

#[test]
fn xgroup_destroy_does_not_rebuild_where_a_client_could_tell() {
    let (server, mut client) = settled(guard("protect"));
    holding(PENDING)
        .group(backlog("h", 4))
        .restore(&mut client, "s");
    plant(&mut client, "watched");
    let mut watcher = server.client();
    watcher.pipeline(["WATCH watched", "MULTI"]);
    for key in ["s", "watched"] {
        assert_eq!(ask_anew(&server, format!("XGROUP DESTROY {key} g")), 1);
        assert_eq!(client.run("STREAM.JOB LIST")[0]["method"], "paced");
    }
    assert!(client.run("XINFO CONSUMERS s h")[0]["idle"].int() >= HOUR_MS as i64);
    assert!(!watcher.run("EXEC").is_nil());
}

#[test]
fn xgroup_destroy_rebuilds_by_every_route_even_behind_a_paused_job() {
    let (_server, mut client) = settled(guard("protect").module_args("max-consumers 1000"));
    let crowd = entries(10)
        .group(Group::new("audit"))
        .group(Group::new("g").consumers("c", 2000, 0));
    for route in Route::ALL {
        for (stream, has_job) in [
            (holding(SIZE), false),
            (holding(SIZE), true),
            (crowd.clone(), false),
        ] {
            stream.replace(&mut client, "s");
            if has_job {
                client.start_paused("STREAM.SAFEDEL s GROUP g");
            }
            assert_frees_lazily(&mut client, 1, |client| {
                assert_eq!(route.run(client, DESTROY), 1)
            });
            let job = &client.run("STREAM.JOB LIST")[0];
            assert!(
                job["state"] == "done" && job["method"] == "rebuild",
                "{job:?}"
            );
            assert_eq!(client.group_names("s"), ["audit"]);
            assert_eq!(client.run("KEYS *").texts(), ["s"]);
        }
    }
    plant(&mut client, "s");
    client.atomically([DESTROY, "XGROUP CREATE s g 0"]);
    assert_eq!(
        client.run("XREADGROUP GROUP g c STREAMS s >")[0][1]
            .items()
            .len(),
        10
    );
}

#[test]
fn xgroup_destroy_copies_in_slices_only_where_nothing_else_can_delete_the_group() {
    let (server, mut client) = settled(guard("protect").module_args("max-consumers 1000"));
    for (group, method) in [
        (backlog("g", 5 * SIZE), "paced"),
        (Group::new("g").consumers("c", 2000, 0), "rebuild"),
    ] {
        entries(SIZE).group(group).replace(&mut client, "s");
        assert_eq!(ask_anew(&server, DESTROY), 1);
        assert_eq!(client.run("STREAM.JOB LIST")[0]["method"], method);
        assert_eq!(client.run("XLEN s"), SIZE);
    }
}

#[test]
fn the_small_parts_of_a_dangerous_stream_are_left_to_the_server() {
    let (_server, mut client) = settled(guard("refuse"));
    plant(&mut client, "s");
    client.run("XCLAIM s g carol 0 1-0 2-0");
    assert_eq!(client.run("XGROUP DELCONSUMER s g carol"), 2);
    assert_eq!(client.run("XGROUP DELCONSUMER s g nobody"), 0);
    assert_eq!(client.run("XPENDING s g - + 10").items().len(), 10);
    assert_eq!(
        client.run("XPENDING s audit IDLE 5 - + 10").items().len(),
        0
    );
    assert_eq!(client.run("XGROUP DESTROY s audit"), 1);
    assert_eq!(client.run("XGROUP DESTROY s audit"), 0);
    assert_eq!(interventions(&mut client), [0, 0, 0]);
}

#[test]
fn an_idle_scan_gives_the_native_reply() {
    let (server, _) = settled(guard("protect").module_args("slice-us 50"));
    let plain = Server::builder().without_module().start();
    let stream = holding(PENDING);
    let mut pairs = [
        [server.client(), plain.client()],
        [server.client().resp3(), plain.client().resp3()],
    ];
    for client in &mut pairs[0] {
        stream.restore(client, "s");
        if client.has_xnack() {
            client.run("XNACK s g FAIL IDS 1 4-0");
        }
    }
    let (some, none) = (HOUR_MS * 5 / 2, HOUR_MS * 9);
    let scans = [
        format!("g IDLE {some} - + 100000"),
        format!("g idle {some} - + 7"),
        format!("g IDLE {none} - + 10"),
        format!("g IDLE {some} (11-0 (2000-0 100000 bob"),
        format!("g IDLE {some} 11 2000 100000 alice"),
        format!("g IDLE {some} - + 10 nobody"),
        format!("g IDLE {some} + - 10"),
        format!("g IDLE {some} 9000 + 10"),
        format!("g IDLE {some} - + 0"),
        format!("g IDLE {some} - + -1"),
        format!("g IDLE {some} (- + 1"),
        format!("g IDLE {some} - (0-0 1"),
        format!("g IDLE {some} - + 1 bob extra"),
        format!("g IDLE {some} x + 1"),
        format!("g IDLE +{some} - + 1"),
        format!("g IDLE {some} - + 99999999999999999999"),
        format!("missing IDLE {some} - + 1"),
        "g IDLE 1 - + 9223372036854775807".into(),
        "g IDLE 0 - + 3".into(),
        "g IDLE -1 - + 3".into(),
    ];
    for (protocol, [ours, native]) in (2..).zip(&mut pairs) {
        for (scan, route) in scans
            .iter()
            .flat_map(|scan| Route::ALL.map(|route| (scan, route)))
        {
            // On Valkey 9.1.0 only a connection that has sent little can wait.
            let mut fresh = server.client();
            let sender = if route == Route::Direct && protocol == 2 {
                &mut fresh
            } else {
                &mut *ours
            };
            let [found, expected] = [sender, &mut *native]
                .map(|client| in_whole_hours(route.ask(client, format!("XPENDING s {scan}"))));
            assert!(
                found == expected,
                "{route:?} {scan}: {found:?}, not {expected:?}"
            );
        }
    }
    assert!(server.client().stat("guard_protected") >= 3);
}

#[test]
fn an_idle_scan_lets_others_be_served_and_answers_for_the_stream_that_is_there_at_its_end() {
    let (server, mut client) = slow_guard();
    incident(100_000).replace(&mut client, "s");
    let scan = format!("XPENDING s {INCIDENT_GROUP} IDLE {} - + 10", i64::MAX);
    let (mut caller, _) = blocked_on(&server, scan);
    client.atomically([
        "DEL s",
        &format!("XGROUP CREATE s {INCIDENT_GROUP} 0 MKSTREAM"),
    ]);
    assert_eq!(caller.read(), Reply::Array(Vec::new()));
    assert_eq!(client.stat("waiting_clients"), 0);
}

/// Redis 6.2 keeps one argument list for all scripts, and shrinks it unawares if a filter inserts a word.
#[test]
fn a_script_can_make_long_calls_around_a_guarded_one() {
    let (_server, mut client) = settled(guard("protect"));
    let script = "local keys = {}
        for n = 1, 200 do keys[n] = 'key' .. n end
        redis.call('EXISTS', unpack(keys))
        redis.pcall(unpack(ARGV))
        return redis.call('EXISTS', unpack(keys))";
    for command in GUARDED {
        plant(&mut client, "s");
        assert_eq!(call!(client, "EVAL", script, 0, Command::from(command)), 0);
    }
    assert_eq!(interventions(&mut client).iter().sum::<i64>(), 5);
}
