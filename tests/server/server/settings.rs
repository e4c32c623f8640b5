//! Settings, as module arguments and through `CONFIG`.

use testkit::{Client, Server, call, fail};

use crate::support::checks::assert_mentions;

/// Each name with its default, another valid value, and an invalid one.
const SETTINGS: [[&str; 4]; 9] = [
    ["slice-us", "500", "250", "0"],
    ["cpu-percent", "0", "100", "101"],
    ["guard", "protect", "warn", "maybe"],
    ["guard-threshold", "20000", "5", "-1"],
    ["monitor-interval-ms", "10000", "0", "soon"],
    ["max-jobs", "256", "1", "0"],
    ["max-waiters", "1024", "2", "99999999"],
    ["job-history", "100", "3", "1.5"],
    ["max-replica-lag-bytes", "33554432", "0", "-5"],
];

fn shown(client: &mut Client, name: &str) -> String {
    let field = format!("safestream_{}", name.replace('-', "_"));
    client.info("safestream").text(&field).to_owned()
}

#[test]
fn arguments_replace_the_defaults() {
    let arguments = SETTINGS.map(|[name, _, valid, _]| format!("{name} {valid}"));
    let arguments = arguments.join(" ").to_uppercase();
    let (plain, tuned) = (
        Server::start(),
        Server::builder().module_args(&arguments).start(),
    );
    for [name, default, valid, _] in SETTINGS {
        assert_eq!(shown(&mut plain.client(), name), default);
        assert_eq!(shown(&mut tuned.client(), name), valid);
    }
}

#[test]
fn a_bad_argument_refuses_the_load_and_the_log_names_it() {
    let invalid = SETTINGS.map(|[name, _, _, invalid]| format!("{name} {invalid}"));
    let malformed = ["slice-ms 5", "slice-us", "guard off guard off"].map(String::from);
    for arguments in invalid.iter().chain(&malformed) {
        let started = Server::builder().module_args(arguments).try_start();
        let log = started.err().expect("the server does not start");
        let line = log.lines().find(|line| line.contains("is not loaded"));
        let name = arguments.split(' ').next().expect("a name");
        assert_mentions(line.expect(&log), &[name]);
        assert!(!log.contains("BUG REPORT"), "{log}");
    }
}

#[test]
fn config_set_checks_applies_and_persists_where_the_server_has_module_settings() {
    let mut server = Server::builder().module_args("slice-us 700").start();
    let mut client = server.client();
    if !client.is_at_least(7, 0) {
        assert_eq!(client.run("CONFIG GET safestream.*").items().len(), 0);
        client.fail("CONFIG SET safestream.slice-us 250");
        return assert_eq!(shown(&mut client, "slice-us"), "700");
    }
    assert_eq!(client.run("CONFIG GET safestream.slice-us")[1], "700");
    for [name, _, valid, invalid] in SETTINGS {
        let setting = format!("safestream.{name}");
        call!(client, "CONFIG", "SET", setting, valid);
        assert_mentions(&fail!(client, "CONFIG", "SET", setting, invalid), &[name]);
        assert_eq!(call!(client, "CONFIG", "GET", setting)[1], valid);
        assert_eq!(shown(&mut client, name), valid);
    }
    client.run("CONFIG REWRITE");
    server.restart();
    for [name, _, valid, _] in SETTINGS {
        assert_eq!(shown(&mut server.client(), name), valid);
    }
}
