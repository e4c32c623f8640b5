//! Other users' jobs and policies.

use testkit::{Command, call, cmd};

use super::*;
use crate::support::callers::{Route, login};
use crate::support::checks::writes;

pub const READING: [&str; 2] = ["stream.job info", "stream.job wait"];
pub const STEERING: [&str; 7] = [
    "stream.guard.job resume",
    "stream.job script-resume",
    "stream.job resume",
    "stream.job script-pause",
    "stream.job pause",
    "stream.job cancel",
    "stream.job script-cancel",
];

#[test]
fn a_job_on_a_key_beyond_the_users_patterns_looks_like_no_job() {
    let (server, mut admin) = start();
    let jobs = [("secret:s", "app:dlq"), ("app:s", "secret:dlq")].map(|(key, dlq)| {
        let sweep = lasting_sweep(&mut admin, key, dlq);
        admin.start_paused(sweep)
    });
    let mut user = login(&server, "app", "~app:* +@all");
    for job in jobs {
        let id = job["id"].text();
        for command in READING.iter().chain(&STEERING) {
            for route in Route::ALL {
                let error = route.fail(&mut user, format!("{command} {id}"));
                assert_eq!(
                    error.replace(&id, "unknown"),
                    route.fail(&mut user, format!("{command} unknown"))
                );
            }
        }
        assert_eq!(admin.job("INFO", &job)["state"], "paused");
    }
}

#[test]
fn a_user_steers_their_own_job_and_an_administrator_any() {
    let (server, mut admin) = start();
    let mut user = login(&server, "app", "~app:* +@all");
    let sweep = lasting_sweep(&mut admin, "app:s", "app:dlq");
    // A script on Redis 6.2 does not reveal its user.
    let routes = if admin.has_acl_checks() {
        &Route::ALL[..]
    } else {
        &Route::ALL[..2]
    };
    for route in routes {
        for by_admin in [false, true] {
            let job = route.run(&mut user, &sweep);
            let client = if by_admin { &mut admin } else { &mut user };
            for command in ["stream.job info", "stream.job pause", "stream.job cancel"] {
                route.run(client, cmd!(Command::from(command), job["id"]));
            }
            assert_eq!(client.job("WAIT", &job)["state"], "cancelled");
        }
    }
}

#[test]
fn steering_a_job_takes_the_rights_that_starting_it_took() {
    let (server, mut admin) = start();
    let sweep = lasting_sweep(&mut admin, "app:s", "app:dlq");
    let job = admin.start_paused(sweep);
    let mut lesser = vec!["~* +@all -@write", "~* +@all -xack"];
    lesser.extend(admin.has_acl_checks().then_some("%R~* +@all"));
    for rules in lesser {
        let mut user = login(&server, "app", rules);
        for command in STEERING {
            for route in Route::ALL {
                route.fail(&mut user, cmd!(Command::from(command), job["id"]));
            }
        }
    }
    assert_eq!(admin.job("INFO", &job)["state"], "paused");
}

#[test]
fn a_user_who_loses_a_key_loses_the_job_on_it_where_acls_can_be_checked() {
    let (server, mut admin) = start();
    let sweep = lasting_sweep(&mut admin, "app:s", "app:dlq");
    let job = login(&server, "app", "~app:* +@all").run(sweep);
    let mut user = login(&server, "app", "~other:* +@all");
    let reply = user.ask(cmd!("STREAM.JOB", "CANCEL", job["id"]));
    assert_eq!(reply.error().is_some(), admin.has_acl_checks(), "{reply:?}");
}

#[test]
fn a_policy_that_uses_a_key_beyond_the_users_patterns_is_closed_to_them() {
    let (server, mut admin) = start();
    queue(8).restore(&mut admin, "app:s");
    admin.run("STREAM.POLICY SET app:s g DLQ secret:dlq MAXDELIVERIES 99 IDLE 1");
    // Redis 6.2 checks only the keys that a call names, so there the command itself is denied.
    let rule = if admin.has_acl_checks() {
        ""
    } else {
        "-stream.policy"
    };
    let mut user = login(&server, "app", &format!("~app:* &* +@all {rule}"));
    let before = writes(&mut admin);
    for command in ["GET app:s g", "SET app:s g ALERT 1", "DEL app:s g"] {
        for route in Route::ALL {
            route.assert_denied(&mut user, format!("STREAM.POLICY {command}"));
        }
    }
    assert_eq!(writes(&mut admin), before);
    let error = user.fail("STREAM.POLICY DEL app:s g");
    assert!(!error.contains("secret"), "{error}");
}

#[test]
fn a_read_only_script_reads_a_job_and_cannot_steer_it() {
    let (_server, mut admin) = start();
    let sweep = lasting_sweep(&mut admin, "s", "dlq");
    let job = admin.start_paused(sweep);
    let body = "return redis.call('STREAM.JOB', ARGV[1], ARGV[2])";
    let flagged = format!("#!lua flags=no-writes\n{body}");
    // Redis 6.2 has neither kind of script.
    let has_read_only_scripts = admin.has_command("EVAL_RO");
    for script in [cmd!("EVAL_RO", body, 0), cmd!("EVAL", flagged, 0)] {
        for verb in ["RESUME", "pause", "CANCEL"] {
            let error = admin.fail(cmd!(script, verb, job["id"]));
            assert_eq!(
                error.contains("read-only"),
                has_read_only_scripts,
                "{error}"
            );
        }
        let read = admin.ask(cmd!(script, "INFO", job["id"]));
        assert_eq!(read.error().is_none(), has_read_only_scripts);
    }
    assert_eq!(admin.job("INFO", &job)["state"], "paused");
    assert_eq!(
        admin.run(cmd!("EVAL", body, 0, "CANCEL", job["id"]))["id"],
        job["id"]
    );
    assert_eq!(admin.job("WAIT", &job)["state"], "cancelled");
}

#[test]
fn a_user_with_the_right_to_cancel_needs_no_other_to_do_so_from_a_script() {
    let (server, mut admin) = start();
    let sweep = lasting_sweep(&mut admin, "s", "dlq");
    let job = admin.start_paused(sweep);
    // Before Redis 7.2 the module cannot tell whose script it is.
    let rules = match admin.is_at_least(7, 2) {
        true => "-stream.job +stream.job|cancel",
        false => "",
    };
    let mut user = login(&server, "app", &format!("~* &* +@all {rules}"));
    let body = "return redis.call('STREAM.JOB', 'CANCEL', ARGV[1])";
    call!(user, "EVAL", body, 0, job["id"]);
    assert_eq!(admin.job("WAIT", &job)["state"], "cancelled");
}
