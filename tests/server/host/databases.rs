//! Valkey 9.1 can confine a user to some databases. Elsewhere a user reaches them all.

use testkit::{Command, cmd, eventually};

use super::*;
use crate::support::callers::{Route, login};

/// A user in database 0, and whether the server keeps them out of the others.
fn confined(server: &Server) -> (Client, bool) {
    let user = login(server, "app", "~* &* +@all");
    let rule = server.client().ask("ACL SETUSER app db=0");
    let version = server.client().info("server");
    let is_before_9_1 = |version: &str| version < "9.1";
    assert_eq!(
        rule == "OK",
        !version.get("valkey_version").is_none_or(is_before_9_1)
    );
    (user, rule == "OK")
}

#[test]
fn jobs_and_metrics_of_a_forbidden_database_are_closed() {
    let (server, mut admin) = start();
    admin.run("SELECT 1");
    let sweep = lasting_sweep(&mut admin, "secret:s", "secret:dlq");
    let job = admin.start_paused(sweep);
    eventually("the monitor has seen it", || admin.stat("streams") == 1);
    let (mut user, is_confined) = confined(&server);
    let listed = ["STREAM.JOB LIST", "STREAM.METRICS"]
        .map(|listing| format!("{:?}", user.run(listing)).contains("secret"));
    let steered = user
        .ask(cmd!("STREAM.JOB", "CANCEL", job["id"]))
        .error()
        .is_none();
    assert_eq!((listed, steered), ([!is_confined; 2], !is_confined));

    if admin.has_acl_checks() {
        admin.run("ACL SETUSER app -@all +stream.metrics");
        let scraped = format!("{:?}", user.run("STREAM.METRICS"));
        assert_eq!(scraped.contains("secret"), !is_confined);
    }
}

#[test]
fn a_confined_user_works_in_their_database_and_copies_into_no_other() {
    let (server, mut admin) = start();
    let sweep = lasting_sweep(&mut admin, "s", "dlq");
    let (mut user, is_confined) = confined(&server);
    let job = user.run(sweep);
    assert_eq!(user.job("PAUSE", &job)["state"], "paused");
    for route in Route::ALL {
        let copied = route.ask(&mut user, "COPY s t DB 1 REPLACE");
        assert_eq!(
            copied.error().is_some(),
            is_confined,
            "{route:?}: {copied:?}"
        );
    }
}

#[test]
fn checking_rights_in_another_database_leaves_the_caller_in_theirs() {
    let (server, mut admin) = start();
    admin.pipeline(["SET home 1", "SELECT 1"]);
    let sweep = lasting_sweep(&mut admin, "s", "dlq");
    let id = admin.start_paused(sweep)["id"].text();
    eventually("the monitor has seen it", || admin.stat("streams") == 1);
    let mut user = server.client();
    let script = "redis.pcall(unpack(ARGV)) return redis.call('EXISTS', 'home')";
    for line in [
        "STREAM.METRICS",
        "STREAM.OVERVIEW",
        "STREAM.JOB LIST",
        "STREAM.JOB INFO @",
        "STREAM.JOB PAUSE @",
    ] {
        let line = line.replace('@', &id);
        assert_eq!(user.pipeline([&line, "EXISTS home"])[1], 1, "{line}");
        assert_eq!(user.atomically([&line, "EXISTS home"])[1], 1, "{line}");
        assert_eq!(
            user.run(cmd!("EVAL", script, 0, Command::from(&line))),
            1,
            "{line}"
        );
        assert_eq!(user.run("EXISTS home"), 1, "{line}");
    }
}
