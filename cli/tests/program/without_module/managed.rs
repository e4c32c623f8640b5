//! Services and proxies that lack commands, and users that lack rights.

use super::*;

fn lacking(commands: &str) -> Server {
    let setup = Server::builder().without_module();
    let hide =
        |setup: testkit::ServerBuilder, name| setup.config(format!("rename-command {name} \"\""));
    commands.split(' ').fold(setup, hide).start()
}

#[test]
fn a_managed_service_has_all_that_is_needed() {
    let server = lacking("CONFIG DEBUG MODULE EVAL EVALSHA SCRIPT ACL KEYS MEMORY");
    let mut client = server.client();
    trap(&mut client, 100_000);
    client.run("EXPIRE big 9999");
    on(&server, "status").exits(1).says(&[
        "never-acked",
        "unlink-would-stall",
        "expiry-would-stall",
        "unknown",
    ]);
    on(&server, "check").exits(1).says(&[
        "unknown  lazyfree",
        "FAIL     module",
        "managed service",
    ]);
    on(&server, "delete big --yes").exits(0);
    assert_freed_in_the_background(&mut client);
}

#[test]
fn behind_a_proxy_with_no_greeting_scan_or_transactions() {
    let server = lacking("HELLO CLUSTER SELECT TIME SCAN MULTI");
    let mut client = server.client();
    trap(&mut client, 5000);
    on(&server, "status").exits(2).says(&["SCAN", "--match"]);
    on(&server, "status --match big")
        .exits(1)
        .says(&["never-acked"]);
    on(&server, "doctor big").exits(0).says(&["never-acked"]);
    client.run("XGROUP CREATECONSUMER big audit idle");
    on(&server, "reap big audit --idle 0s --yes")
        .exits(2)
        .says(&["takes MULTI"]);
    on(&server, "delete big --yes").exits(0);
    assert_freed_in_the_background(&mut client);
}

#[test]
fn a_user_sees_only_its_keys_and_a_missing_right_changes_nothing() {
    let server = plain();
    let mut client = server.client();
    trap(&mut client, 5000);
    fill(&mut client, "secret", 1);
    let mut as_user = |rules: &str, line: &str| {
        client.run(format!("ACL SETUSER u reset on >p ~big +@all -@dangerous {rules}").trim());
        on(&server, &format!("--user u -a p {line}"))
    };
    assert!(!as_user("", "status").exits(1).out.contains("secret"));
    as_user("-xpending", "status")
        .exits(2)
        .says(&["forbidden", "xpending"]);
    let before = writes(&server);
    for (rules, line) in [
        ("-unlink", "delete big".into()),
        ("-unlink -multi", "delete big".into()),
        (
            "-multi",
            format!("delete big --group {INCIDENT_GROUP} --consumer worker-0"),
        ),
        ("-xack", format!("purge big {INCIDENT_GROUP} --idle 1s")),
        ("-xgroup", "delete big".into()),
        ("-xack", format!("delete big --group {INCIDENT_GROUP}")),
        (
            "-xgroup +xgroup|setid +xgroup|createconsumer",
            format!("delete big --group {INCIDENT_GROUP}"),
        ),
    ] {
        as_user(rules, &format!("{line} --yes"))
            .exits(2)
            .says(&["forbidden"]);
    }
    assert_eq!(writes(&server), before);
}
