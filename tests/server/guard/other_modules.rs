//! Guarded commands that another module sends.

use std::process;

use testkit::{Command, call, cmd, paths};

use super::*;
use crate::support::callers::in_script;
use crate::support::checks::writes;

fn with_calling_module() -> (Server, Client) {
    let (server, mut client) = settled(guard("protect"));
    let library = server.dir().join("calling.so");
    let source = paths::repository().join("tests/server/support/calling_module.c");
    let mut compiler = process::Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &source]);
    assert!(compiler.status().expect("cc starts").success());
    call!(client, "MODULE", "LOAD", library.display().to_string());
    (server, client)
}

#[test]
fn a_module_with_no_user_gets_the_native_reply_also_through_a_script() {
    let (_server, mut client) = with_calling_module();
    for command in [Command::from("DEL s"), in_script("DEL s".into())] {
        plant(&mut client, "s");
        assert_eq!(call!(client, "CALL.PLAIN", command), 1);
        assert_eq!(client.run("DBSIZE"), 0);
    }
}

#[test]
fn a_modules_own_user_gains_no_right_and_loses_none() {
    let (_server, mut client) = with_calling_module();
    let call_as =
        |rules: &str, command: &str| cmd!("CALL.AS", format!("on {rules}"), Command::from(command));
    plant(&mut client, "s");
    if !client.has_command("CALL.AS") {
        // A module has no user of its own before Redis 7.0.6.
        return assert!(!client.is_at_least(7, 2));
    }
    let before = writes(&mut client);
    for (rules, command) in [
        ("~* +@all -del", "DEL s"),
        ("~* +@all -del", "STREAM.GUARD.DEL s"),
        ("~* +@all -xgroup", DESTROY),
        ("~* +@all -xpending", IDLE_SCAN),
        ("~other +@all", "DEL s"),
        ("~* +@all -del -unlink", "STREAM.SAFEDEL s"),
    ] {
        client.fail(call_as(rules, command));
        assert_eq!(writes(&mut client), before, "{rules}: {command}");
    }
    for rules in ["~* +del", "~* +@all"] {
        plant(&mut client, "s");
        client.pipeline(["SET text 1", "XGROUP CREATE small g 0 MKSTREAM"]);
        assert_eq!(client.run(call_as(rules, "DEL text small s")), 3, "{rules}");
    }
}
