//! Loading and unloading the module.

use testkit::fixture::incident;
use testkit::{Client, Command, Server, cmd, eventually, paths};

use crate::support::callers::blocked_on;
use crate::support::cases::Started;
use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::jobs::{JobControl, slow};
use crate::support::python;
use crate::support::queue::{SIZE, queue, serving, serving_from};

const UNLOAD: &str = "MODULE UNLOAD safestream";

fn library() -> String {
    paths::module().display().to_string()
}

fn load() -> Command {
    cmd!("MODULE", "LOAD", library())
}

/// The server refuses for a moment while the module's last timer has yet to fire.
fn unload(client: &mut Client) {
    eventually("the module unloads", || client.ask(UNLOAD) == "OK");
    assert!(!client.has_command("STREAM.SAFEDEL"));
}

/// `None` where the module refuses every unload, which another test covers.
fn if_unloadable(started: (Server, Client)) -> Option<(Server, Client)> {
    let (server, mut client) = started;
    client.can_unload().then_some((server, client))
}

fn empty() -> (Server, Client) {
    let server = Server::start();
    let client = server.client();
    (server, client)
}

#[test]
fn a_command_behind_an_unload_in_a_pipeline_crashes_nothing() {
    let (server, mut client) = empty();
    client.await_discovery();
    let_ticks_pass(&mut client);
    ["DEBUG SLEEP 0.02", UNLOAD, "STREAM.JOB LIST"]
        .iter()
        .for_each(|command| client.send(command));
    let [_, unloaded, listed] = [(); 3].map(|()| client.read());
    assert_eq!(unloaded == "OK", listed.error().is_some());
    if !client.can_unload() {
        assert!(unloaded.error().is_some());
        assert_mentions(&server.log(), &["restart it instead"]);
    }
}

#[test]
fn an_older_server_gets_a_clear_log_line_and_a_refused_load() {
    let printed = python::run("old_server.py", &[library()]);
    assert_mentions(
        &printed,
        &["warning", "not loaded", "Redis 6.2", "result 1"],
    );
}

#[test]
fn a_refused_load_leaves_the_server_sound_and_a_later_one_works() {
    let server = Server::builder().without_module().start();
    let mut client = server.client();
    client.fail(cmd!(load(), "slice-us", 0));
    assert!(!client.has_command("STREAM.SAFEDEL"));
    client.pipeline(["FLUSHALL", "INFO everything"]);
    client.run(cmd!(load(), "slice-us", 200));
    queue(SIZE).restore(&mut client, "s");
    let job = client.start_paused("STREAM.SAFEDEL s");

    client.fail(load());
    assert_eq!(client.stat("slice_us"), 200);
    client.finish(&job);
}

#[test]
fn unloading_is_refused_while_a_job_runs() {
    let Some((_server, mut client)) = if_unloadable(serving_from(slow(), &incident(200_000)))
    else {
        return;
    };
    let job = client.run("STREAM.SAFEDEL s");
    for _ in 0..20 {
        client.fail(UNLOAD);
    }
    let refused = client.job("INFO", &job);
    client.await_progress(&refused);
    client.job("CANCEL", &job);
    unload(&mut client);
}

#[test]
fn unloading_is_refused_while_a_client_waits() {
    let Some((server, mut client)) = if_unloadable(serving(&queue(SIZE))) else {
        return;
    };
    let job = client.start_paused("STREAM.SAFEDEL s");
    let (mut waiter, _) = blocked_on(&server, "STREAM.SAFEDEL s WAIT");
    client.fail(UNLOAD);
    client.job("RESUME", &job);
    assert_eq!(waiter.read()["state"], "done");
    drop(waiter);
    unload(&mut client);
}

#[test]
fn paused_jobs_outlast_an_unload_and_carry_on_after_the_load() {
    let Some((server, mut client)) = if_unloadable(empty()) else {
        return;
    };
    let jobs = Started::paused(&mut client, "");
    for _ in 0..3 {
        unload(&mut client);
        // No callback may be left behind for these to reach.
        client.pipeline(["XADD x * a 1", "DEL x", "SWAPDB 1 2", "INFO everything"]);
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", server.pid()));
        let is_mapped = maps.expect("the memory map").contains("libsafestream");
        assert!(!is_mapped, "an upgrade would load the old code again");
        client.run(load());
        jobs.assert_still_paused(&mut client);
    }
    jobs.finish(&mut client);
}

#[test]
fn the_server_survives_many_loads_and_unloads() {
    let Some((_server, mut client)) = if_unloadable(empty()) else {
        return;
    };
    for _ in 0..30 {
        unload(&mut client);
        client.run(load());
    }
    assert_eq!(client.stat("panics"), 0);
}

/// The server aborts on a rule for a command that has gone: from Redis 7.2 at the unload, and
/// before that when it next describes the user.
#[test]
fn unloading_is_refused_while_an_acl_rule_would_crash_the_server() {
    let Some((server, mut client)) = if_unloadable(empty()) else {
        return;
    };
    let mut rules = vec!["+stream.trim", "+@all -STREAM.SAFEDEL"];
    if client.has_acl_checks() {
        rules.extend(["+stream.dlq|list", "(+stream.trim)"]);
    }
    for rule in rules {
        client.run(format!("ACL SETUSER app reset {rule}"));
        let_ticks_pass(&mut client);
        client.fail(UNLOAD);
    }
    assert!(server.log().contains("user \"app\" name a STREAM command"));
    client.run("ACL SETUSER app reset +@stream ~+stream.key");
    unload(&mut client);
    client.run("ACL LIST");
}

/// The server would follow a pointer to the freed command, at `EXEC` or in `CLIENT LIST`.
#[test]
fn unloading_is_refused_while_another_client_holds_on_to_a_command() {
    let Some((server, mut admin)) = if_unloadable(serving(&incident(30_000))) else {
        return;
    };
    admin.await_discovery();
    let mut other = server.client();
    let assert_refused = |admin: &mut Client| {
        let_ticks_pass(admin);
        admin.fail(UNLOAD);
    };
    other.run("STREAM.METRICS");
    assert_refused(&mut admin);
    for queued in ["DEL s", "STREAM.METRICS"] {
        other.pipeline(["MULTI", queued, "PING"]);
        assert_refused(&mut admin);
        other.run("DISCARD");
    }
    let_ticks_pass(&mut admin);
    admin.run("CLIENT PAUSE 60000 WRITE");
    other.send("DEL s");
    eventually("the command is held", || {
        admin.info("clients").int("blocked_clients") == 1
    });
    admin.fail(UNLOAD);
    admin.run("CLIENT UNPAUSE");
    assert_eq!(other.read(), 1);
    other.run("PING");

    incident(30_000).restore(&mut admin, "s");
    let replies = admin.atomically([UNLOAD, "DEL s"]);
    assert!(
        replies[0].error().is_some() && replies[1] == 1,
        "{replies:?}"
    );
    unload(&mut admin);
    admin.run("CLIENT LIST");
}
