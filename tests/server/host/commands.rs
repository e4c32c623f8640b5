//! Every command of the module's table, against key patterns and command rules.

use safestream::commands::{self, Access};
use testkit::{Command, call, cmd};

use super::*;
use crate::support::callers::{Route, login};
use crate::support::checks::writes;

/// Calls that name keys, each with the ACL rules that take away a native right it stands for.
/// The keys are the words that start with `app:`.
const CALLS: &[(&str, &str)] = &[
    ("stream.safedel app:s", "-del -unlink"),
    ("stream.safedel app:s lazyfree", "-del -unlink"),
    ("stream.safedel app:s group g", "-xgroup|destroy"),
    (
        "stream.safedel app:s group g consumer alice",
        "-xgroup|delconsumer",
    ),
    (
        "stream.safedel app:s group g consumer alice handover bob",
        "-xgroup|delconsumer, -xclaim",
    ),
    ("stream.purge app:s g all", "-xack"),
    ("stream.safedel app:s group g lazyfree", "-xgroup|destroy"),
    ("stream.purge app:s g all lazyfree", "-xack"),
    ("stream.reap app:s g idle 1", "-xgroup|delconsumer"),
    ("stream.reap app:s g lazyfree", "-xgroup|delconsumer"),
    ("stream.trim app:s", "-xtrim"),
    ("stream.schedule app:s delay 9999999 fields a b", "-xadd"),
    ("stream.unschedule app:s name", "-xadd"),
    ("stream.scheduled app:s", "-xrange -xreadgroup"),
    ("stream.pendingstats app:s", ""),
    ("stream.pendingstats app:s g exact", ""),
    ("stream.pendingscan app:s g 0", ""),
    ("stream.doctor app:s", ""),
    ("stream.reclaim app:s g c 0", "-xclaim"),
    (
        "stream.reclaim app:s g c 0 log app:log dlq app:dlq maxdeliveries 2",
        "-xclaim, -xack, -xadd",
    ),
    // Names that are also keywords must not hide a key from the server's check.
    (
        "stream.reclaim app:s g dlq 0 from log dlq app:dlq maxdeliveries 2",
        "-xack, -xadd",
    ),
    ("stream.reclaim app:s g log 0 from dlq log app:log", "-xadd"),
    (
        "stream.dlq add app:s app:dlq g why 2-0",
        "-xack, -xadd, -xrange -xreadgroup",
    ),
    (
        "stream.dlq sweep app:s app:dlq g maxdeliveries 1 idle 1",
        "-xack, -xadd, -xrange -xreadgroup",
    ),
    ("stream.dlq list app:dlq", "-xrange -xreadgroup"),
    ("stream.dlq stats app:dlq", "-xrange -xreadgroup"),
    (
        "stream.dlq redrive app:dlq app:s g all fanout force",
        "-xadd, -xdel, -xrange -xreadgroup",
    ),
    (
        "stream.dlq redrive app:dlq app:s g all to bob keep",
        "-xclaim",
    ),
    (
        "stream.policy set app:s g dlq app:dlq maxdeliveries 9 idle 1",
        "-xack, -xadd, -xrange -xreadgroup",
    ),
    (
        "stream.policy set app:s dlq reap 999999999 dlq app:dlq maxdeliveries 9 idle 1",
        "-xgroup|delconsumer",
    ),
    ("stream.policy set app:s g trim", "-xtrim"),
    (
        "stream.policy set app:s g alert 999",
        "-publish, resetchannels",
    ),
    ("stream.policy get app:s other", ""),
    ("stream.policy pause app:s other", "-xgroup|delconsumer"),
    ("stream.policy resume app:s other", "-xgroup|delconsumer"),
    (
        "stream.dlq discard app:dlq all",
        "-xdel, -xrange -xreadgroup",
    ),
    (
        "stream.dlq redrive app:dlq app:s g all only force dryrun",
        "-xadd, -xclaim, -xgroup|setid",
    ),
    ("stream.extend app:s g alice 3-0", "-xclaim"),
    ("stream.policy del app:s other", "-xgroup|delconsumer"),
    ("stream.guard.del app:s app:dlq", "-del"),
    ("stream.guard.unlink app:s app:dlq", "-unlink"),
    ("stream.guard.copy app:s app:t db 1", "-copy"),
    ("stream.guard.xgroup destroy app:s g", "-xgroup|destroy"),
    ("stream.guard.xpending app:s g idle 1 - + 1", "-xpending"),
];

/// The same for the calls that need Redis 7.0. The group `leased` has a `RETRY` rule.
const LEASE_CALLS: &[(&str, &str)] = &[
    (
        "stream.policy set app:s g retry 1000 backlog skip",
        "-xclaim",
    ),
    ("stream.receive app:s leased c", "-xreadgroup"),
    ("stream.nack app:s leased c ids 1 1-0", "-xclaim, -xack"),
    (
        "stream.guard.xreadgroup app:s leased c streams app:s >",
        "-xreadgroup",
    ),
];

fn all_calls() -> impl Iterator<Item = (&'static str, &'static str)> {
    let has_leases = Server::builder()
        .without_module()
        .start()
        .client()
        .has_acl_checks();
    CALLS
        .iter()
        .chain(LEASE_CALLS.iter().filter(move |_| has_leases))
        .copied()
}

/// One of the [`CALLS`], with what the module's table says of its command.
struct Case {
    line: &'static str,
    denials: &'static str,
    name: &'static str,
    is_write: bool,
}

impl Case {
    fn keys(&self) -> Vec<&'static str> {
        self.line
            .split(' ')
            .filter(|word| word.starts_with("app:"))
            .collect()
    }
}

fn is_call_of(line: &str, name: &str) -> bool {
    line == name || line.starts_with(&format!("{name} "))
}

fn cases() -> impl Iterator<Item = Case> {
    all_calls().map(|(line, denials)| {
        let command = commands::all().find(|command| is_call_of(line, command.name));
        let command = command.expect("the command is in the table");
        Case {
            line,
            denials,
            name: command.name,
            is_write: command.access >= Access::Write,
        }
    })
}

/// Data on which every call succeeds, and that nothing changes in the background.
fn reset(admin: &mut Client) {
    admin.run("FLUSHALL");
    queue(8).restore(admin, "app:s");
    admin.pipeline([
        "XGROUP CREATE app:s dlq 0",
        "STREAM.DLQ ADD app:s app:dlq g why 1-0",
        "STREAM.POLICY SET app:s other REAP 999999999",
    ]);
    if admin.has_acl_checks() {
        admin.pipeline([
            "XGROUP CREATE app:s leased 0",
            "STREAM.POLICY SET app:s leased RETRY 999999",
        ]);
    }
}

#[track_caller]
fn assert_denied(server: &Server, rules: &str, case: &Case) {
    let mut admin = server.client();
    let mut user = login(server, "app", rules);
    let before = (writes(&mut admin), admin.stat("jobs_started"));
    for route in Route::ALL {
        route.assert_denied(&mut user, case.line);
    }
    assert_eq!(
        (writes(&mut admin), admin.stat("jobs_started")),
        before,
        "{rules}: {}",
        case.line
    );
}

fn patterns(prefix: &str, keys: &[&str]) -> String {
    keys.iter().map(|key| format!("{prefix}~{key} ")).collect()
}

#[test]
fn every_command_in_the_table_has_a_test_of_its_rights() {
    let keyless = [
        &listings::LISTINGS[..],
        &ownership::READING,
        &ownership::STEERING,
    ]
    .concat();
    let tested: Vec<_> = CALLS
        .iter()
        .chain(LEASE_CALLS)
        .map(|call| call.0)
        .chain(keyless)
        .collect();
    // These touch no data, and the second is in debug builds only.
    let is_exempt = |name: &str| name.ends_with("help") || name == "stream.fault";
    // These take patterns, and `policy/templates/rights.rs` tests them.
    let is_exempt = |name: &str| is_exempt(name) || name.starts_with("stream.template");
    // The guard's own tests cover the stand-ins.
    for command in commands::all()
        .filter(|command| !is_exempt(command.name) && !command.name.starts_with("stream.guard."))
    {
        let is_tested = tested.iter().any(|line| is_call_of(line, command.name));
        assert!(is_tested, "add a call of {} to these tests", command.name);
    }
}

#[test]
fn the_keys_named_are_enough_and_each_is_needed() {
    let (server, mut admin) = start();
    for case in cases() {
        let keys = case.keys();
        reset(&mut admin);
        let mut declared = admin
            .run(cmd!("COMMAND", "GETKEYS", Command::from(case.line)))
            .texts();
        declared.retain(|key| !keys.contains(&&**key));
        assert_eq!(declared, [""; 0], "{}", case.line);
        for missing in &keys {
            let others: Vec<_> = keys.iter().copied().filter(|key| key != missing).collect();
            assert_denied(
                &server,
                &format!("{}&* +@all", patterns("", &others)),
                &case,
            );
        }

        let rules = format!("{}&safestream:events +@all", patterns("", &keys));
        if case.name.contains("guard") && !admin.has_acl_checks() {
            assert_denied(&server, &rules, &case);
            continue;
        }
        let mut user = login(&server, "app", &rules);
        for route in Route::ALL {
            reset(&mut admin);
            route.run(&mut user, case.line);
        }
    }
}

#[test]
fn a_user_who_may_not_write_can_read_and_no_more() {
    let (server, mut admin) = start();
    reset(&mut admin);
    // Redis 6.2 has no category for a module's commands, so each is denied by its name.
    let families = "-stream.safedel -stream.purge -stream.reap -stream.trim -stream.reclaim -stream.dlq -stream.policy \
        -stream.receive -stream.extend -stream.nack -stream.schedule -stream.unschedule";
    let readers = match admin.has_acl_checks() {
        true => vec!["~* &* +@all -@write".to_owned(), "%R~* &* +@all".to_owned()],
        false => vec![format!("~* &* +@all -@write {families}")],
    };
    for rules in &readers {
        for case in cases() {
            let family = case.name.split(' ').next().expect("a name");
            // Some servers let a user who may only read keys run the native XREADGROUP.
            if case.name == "stream.guard.xreadgroup" && rules.starts_with("%R") {
                continue;
            }
            if case.is_write {
                assert_denied(&server, rules, &case);
            } else if admin.has_acl_checks()
                || !(rules.contains(family) || family.contains("guard"))
            {
                let mut user = login(&server, "app", rules);
                for route in Route::ALL {
                    route.run(&mut user, case.line);
                }
            }
        }
    }
}

#[test]
fn each_command_can_be_denied_by_name_and_needs_the_native_rights_it_stands_for() {
    let (server, mut admin) = start();
    reset(&mut admin);
    let has_checks = admin.has_acl_checks();
    for case in cases() {
        let name = match has_checks {
            true => case.name.replace(' ', "|"),
            false => case.name.split(' ').take(1).collect(),
        };
        assert_denied(&server, &format!("~* &* +@all -{name}"), &case);
        for denial in case.denials.split_terminator(',').filter(|_| has_checks) {
            assert_denied(&server, &format!("~* &* +@all {denial}"), &case);
        }
        // Whatever reads entries or their state must be closed to a user who may only write.
        let reads = !case.is_write
            || ["reclaim", "dlq"]
                .iter()
                .any(|word| case.name.contains(word));
        if has_checks && reads {
            assert_denied(&server, "%W~* &* +@all", &case);
        }
    }
}

#[test]
fn an_applications_key_pattern_reaches_no_state_key() {
    let (server, mut admin) = start();
    let mut user = login(&server, "app", "~app:* +@all");
    let sweep = lasting_sweep(&mut admin, "app:s", "app:dlq");
    user.pipeline([&sweep, "STREAM.POLICY SET app:s other REAP 999999999"]);
    let mut state = admin.run("KEYS *").texts();
    state.retain(|key| !key.starts_with("app:"));
    assert_eq!(state.len(), 2);
    call!(user, "HSET", "app:forged", "version", 1);
    for key in state {
        assert!(key.starts_with("safestream:"), "{key}");
        for template in [
            "HSET @ dlq secret",
            "RENAME app:forged @",
            "DEL @",
            "STREAM.SAFEDEL @",
            "STREAM.DLQ ADD app:s @ g why 900-0",
            "STREAM.RECLAIM app:s g c 0 LOG @",
        ] {
            for route in Route::ALL {
                route.assert_denied(&mut user, template.replace('@', &key));
            }
        }
    }
}
