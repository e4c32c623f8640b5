//! `refuse`, `warn` and `off`, and what each intervention leaves in the log.

use std::time::Instant;

use testkit::{Info, call};

use super::*;
use crate::support::callers::{Route, login};
use crate::support::checks::{assert_mentions, let_ticks_pass, writes};

fn guard_lines(server: &Server) -> Vec<String> {
    let log = server.log();
    let lines = log.lines().filter(|line| line.contains("guard: "));
    lines.map(String::from).collect()
}

/// Each guarded command must run as it does without the module: at once, on the main thread.
fn assert_all_run_natively(client: &mut Client, route: Route) {
    assert_all_run_natively_after(client, route, || {});
}

/// `pause` comes between the arrival of each stream and the command on it.
fn assert_all_run_natively_after(client: &mut Client, route: Route, mut pause: impl FnMut()) {
    let replies = [1, 1, 1, PENDING / 2].map(Reply::Int);
    for (command, reply) in GUARDED
        .iter()
        .zip(replies.into_iter().chain([Reply::Array(vec![])]))
    {
        // Neither the guard's counts nor a scan may see the old stream go.
        let spare = format!("spare{}", client.run("DBSIZE").int());
        client.ask(cmd!("RENAMENX", "s", spare));
        holding(PENDING).restore(client, "s");
        pause();
        assert_frees_lazily(client, 0, |client| {
            assert_eq!(route.run(client, command), reply)
        });
    }
}

#[test]
fn the_fixture_stalls_a_server_without_the_module() {
    let server = Server::builder().without_module().start();
    assert_all_run_natively(&mut server.client(), Route::Direct);
}

#[test]
fn refuse_gives_the_count_the_stall_and_the_safe_command_and_changes_nothing() {
    let (_server, mut client) = settled(guard("refuse"));
    plant(&mut client, "s");
    client.run("SET text 1");
    let before = writes(&mut client);
    for route in Route::ALL {
        for (command, pending, instead) in [
            ("DEL text s", PENDING, "STREAM.SAFEDEL s"),
            ("UNLINK s", PENDING, "STREAM.SAFEDEL s"),
            (DESTROY, PENDING, "STREAM.SAFEDEL s GROUP g"),
            (
                DELCONSUMER,
                PENDING / 2,
                "STREAM.SAFEDEL s GROUP g CONSUMER alice",
            ),
            (
                IDLE_SCAN,
                PENDING,
                "STREAM.PENDINGSCAN s g 0 IDLE 999999999",
            ),
        ] {
            // In a transaction the filter refuses, which knows only a weight.
            let count = (route != Route::Multi).then(|| format!("{pending} pending"));
            assert_mentions(
                &route.fail(&mut client, command),
                &["ERR", &count.unwrap_or_default(), "stall of", instead],
            );
        }
    }
    assert_eq!(writes(&mut client), before);
    assert_eq!(interventions(&mut client), [0, 15, 0]);

    for command in [IDLE_SCAN, DELCONSUMER, DESTROY, "DEL s"] {
        plant(&mut client, "s");
        let error = client.fail(command);
        client.run(error.rsplit_once("Use ").expect("advice").1);
    }
}

#[test]
fn warn_lets_each_command_run_and_counts_it() {
    let (_server, mut client) = settled(guard("warn"));
    for route in Route::ALL {
        assert_all_run_natively(&mut client, route);
    }
    assert_eq!(interventions(&mut client), [0, 0, 15]);
    assert_eq!(client.stat("jobs_started"), 0);
}

#[test]
fn warn_never_fails_a_user_who_lacks_the_modules_commands() {
    let (server, mut client) = settled(guard("warn"));
    let rules =
        "~* +del +unlink +xgroup +xpending +restore +renamenx +dbsize +info +multi +exec +eval";
    let mut user = login(&server, "app", rules);
    for route in Route::ALL {
        // With no stand-in to look at the stream, the filter warns only of what the catalog has measured.
        assert_all_run_natively_after(&mut user, route, || let_ticks_pass(&mut client));
    }
    assert_eq!(interventions(&mut client), [0, 0, 15]);
}

/// As the server counts them.
fn filters(client: &mut Client) -> i64 {
    let modules = client.info("modules").0;
    let line = (modules.lines()).find(|line| line.starts_with("module:name=safestream,"));
    Info(line.expect("the module's line").into())
        .part("module", "filters")
        .expect("a count")
}

#[test]
fn off_removes_the_filter() {
    let (_guarded, mut client) = settled(guard("protect"));
    assert_eq!(filters(&mut client), 1);
    let (server, mut client) = settled(guard("off").module_args("monitor-interval-ms 0"));
    eventually("no filter is left", || filters(&mut client) == 0);
    for route in Route::ALL {
        assert_all_run_natively(&mut client, route);
    }
    assert_eq!(interventions(&mut client), [0, 0, 0]);
    assert_eq!(guard_lines(&server), [""; 0]);
    let commands = client.info("commandstats").0;
    assert!(!commands.contains("guard"), "{commands}");
}

#[test]
fn an_intervention_is_logged_with_the_clients_address() {
    for mode in ["warn", "refuse", "protect"] {
        let (server, mut client) = settled(guard(mode));
        let info = client.run("CLIENT INFO").text();
        let address = info
            .split(' ')
            .find_map(|field| field.strip_prefix("addr="));
        client.run("SELECT 3");
        let commands = GUARDED.map(|command| (Route::Direct, command));
        for (done, (route, command)) in commands
            .into_iter()
            .chain([(Route::Multi, "DEL s")])
            .enumerate()
        {
            plant(&mut client, "s");
            route.ask(&mut client, command);
            let lines = guard_lines(&server);
            assert_eq!(lines.len(), done + 1, "{mode} {command}: {lines:?}");
            let name = command.split(' ').next().expect("a name");
            assert_mentions(
                &lines[done],
                &[name, address.expect("an address"), "an estimated stall"],
            );
        }
    }
}

#[test]
fn the_log_is_rate_limited_and_the_count_is_not() {
    let (server, mut client) = settled(guard("refuse"));
    plant(&mut client, "s");
    let started = Instant::now();
    for _ in 0..300 {
        client.fail("DEL s");
    }
    let allowed = 25 + 5 * started.elapsed().as_secs() as usize;
    assert!((1..=allowed).contains(&guard_lines(&server).len()));
    assert_eq!(interventions(&mut client), [0, 300, 0]);
    eventually("a later line says how many were left out", || {
        client.fail("DEL s");
        server.log().contains("were not logged")
    });
}

#[test]
fn the_mode_and_threshold_change_at_run_time_where_the_server_has_module_settings() {
    let (_server, mut client) = settled(guard("off").module_args("monitor-interval-ms 0"));
    if !client.is_at_least(7, 0) {
        client.fail("CONFIG SET safestream.guard refuse");
        return assert_all_run_natively(&mut client, Route::Direct);
    }
    for key in ["first", "second"] {
        // It arrives unseen, and is deleted before any scan can find it.
        plant(&mut client, key);
        let reply = back_to_back(
            &mut client,
            &["CONFIG SET safestream.guard refuse", &format!("DEL {key}")],
        );
        assert_guard_refused(&reply);
        client.await_discovery();
        client.run("CONFIG SET safestream.guard off");
    }
    client.run("CONFIG SET safestream.guard refuse");
    call!(
        client,
        "CONFIG",
        "SET",
        "safestream.guard-threshold",
        3 * PENDING
    );
    assert_eq!(client.run("DEL first second"), 2);
}
