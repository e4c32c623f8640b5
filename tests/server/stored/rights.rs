//! No user gains a right through the module's own keys.

use testkit::{Client, Server, call, eventually};

use crate::support::callers::{Route, login};
use crate::support::checks::{everything, let_ticks_pass};
use crate::support::jobs::{JobControl, slow};
use crate::support::queue::{SIZE, failing};

/// A server with a policy's key and a trash key.
fn with_reserved_keys(setup: &str) -> (Server, Client, String, String) {
    let server = slow().module_args(setup).start();
    let mut admin = server.client();
    ["secret", "doomed"]
        .iter()
        .for_each(|key| failing(SIZE).restore(&mut admin, key));
    admin.run("STREAM.POLICY SET secret g DLQ dead MAXDELIVERIES 99 IDLE 1");
    let job = admin.run("STREAM.SAFEDEL doomed")["id"].clone();
    call!(admin, "STREAM.JOB", "PAUSE", job);
    let [policy, trash] = ["policy", "trash"].map(|kind| admin.state_keys(kind).remove(0));
    (server, admin, policy, trash)
}

#[test]
fn a_pattern_that_matches_them_by_chance_gives_nothing() {
    for guard in ["guard protect", "guard off"] {
        let (server, mut admin, policy, trash) = with_reserved_keys(guard);
        let tenant = |key: &str| {
            format!(
                "~*{}*",
                &key[key.find('{').expect("a tag")..=key.find('}').expect("a tag")]
            )
        };
        let mut rules = vec![format!(
            "{} {} ~mine +@all",
            tenant(&policy),
            tenant(&trash)
        )];
        rules.extend(admin.has_acl_checks().then(|| "%W~* ~mine +@all".into()));
        let before = everything(&mut admin);
        for rules in rules {
            let mut user = login(&server, "app", &rules);
            // With the guard off, no filter runs until a new user has been noticed.
            eventually("the user is kept out", || {
                guard != "guard off" || user.ask(format!("HDEL {policy} x")).error().is_some()
            });
            for command in [
                format!("HSET {policy} dlq mine"),
                format!("HSET {}0 form purge", policy.replace("policy", "job")),
                format!("UNLINK {policy}"),
                format!("XRANGE {trash} - + COUNT 1"),
                format!("RENAME {trash} mine"),
                format!("STREAM.PENDINGSCAN {trash} g 0"),
                format!("STREAM.GUARD.MSET mine 1 {policy} 2"),
            ] {
                for route in Route::ALL {
                    assert!(
                        route.ask(&mut user, &*command).error().is_some(),
                        "{rules}: {command}"
                    );
                }
            }
            call!(user, "ECHO", policy);
            call!(admin, "HGETALL", policy);
        }
        assert!(everything(&mut admin) == before);
    }
}

#[test]
fn nor_does_it_where_the_sender_cannot_be_looked_up() {
    let server = Server::builder()
        .config("rename-command CLIENT \"\"")
        .start();
    let mut admin = server.client();
    admin.pipeline(["XGROUP CREATE s g 0 MKSTREAM", "STREAM.POLICY SET s g TRIM"]);
    let policy = admin.state_keys("policy").remove(0);
    let mut user = login(&server, "app", "~safestream:* +@all");
    assert!(
        user.fail(format!("HSET {policy} dlq mine"))
            .contains("safestream refused")
    );
}

#[test]
fn nor_does_it_on_a_replica() {
    let (server, _, _, trash) = with_reserved_keys("");
    let replica = server.replica();
    replica.catch_up_with(&server);
    let mut user = login(&replica, "app", "~*trash* +@all");
    for command in [
        format!("XRANGE {trash} - + COUNT 1"),
        format!("XINFO STREAM {trash}"),
        format!("DUMP {trash}"),
    ] {
        assert!(user.fail(command).contains("safestream refused"));
    }
}

#[test]
fn a_user_who_would_gain_nothing_keeps_them() {
    let (server, mut admin, policy, trash) = with_reserved_keys("");
    let mut operator = login(&server, "ops", "~* +@all -flushall");
    let_ticks_pass(&mut admin);
    assert_eq!(call!(operator, "HSET", policy, "max-deliveries", 98), 0);
    if admin.has_acl_checks() {
        let mut backup = login(&server, "backup", "%R~* +@read");
        assert_eq!(call!(backup, "TYPE", trash), "stream");
        let mut cache = login(&server, "cache", "~* +@hash +del");
        assert!(
            cache
                .fail(format!("HSET {policy} trim 1"))
                .contains("safestream refused")
        );
        assert_eq!(call!(cache, "DEL", trash), 1);
    }
}
