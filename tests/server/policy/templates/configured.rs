//! Templates among the module's arguments.

use testkit::{Client, Cluster, Server, ServerBuilder, eventually};

use crate::support::callers::blocked_on;
use crate::support::checks::assert_mentions;
use crate::support::jobs::JobControl;

const READ: &str = "XREADGROUP GROUP g a STREAMS jobs >";

fn with(arguments: &str) -> ServerBuilder {
    Server::builder().module_args(arguments)
}

/// `None` on Redis 6.2, which has no rule that serves reads.
fn for_workers() -> Option<ServerBuilder> {
    let setup =
        with("slice-us 400 template all job* * RETRY 3600000 MAXPENDING 1 MAXBACKLOG 2 RECREATE");
    match setup.try_start() {
        Ok(_) => Some(setup),
        Err(log) => {
            assert_mentions(&log, &["Redis 7.0 or later"]);
            None
        }
    }
}

#[track_caller]
fn assert_rules_hold_from_nothing(client: &mut Client) {
    assert!(client.run(READ).is_nil());
    client.pipeline(["XADD jobs 1 n 1", "XADD jobs 2 n 2"]);
    assert!(client.fail("XADD jobs 3 n 3").starts_with("BACKLOGFULL"));
    assert_eq!(client.run(READ)[0][1].items().len(), 1);
    assert_eq!(client.run("STREAM.POLICY GET jobs g")["template"], "all");
}

#[test]
fn workers_carry_on_in_any_database_after_a_flush_and_an_empty_restart() {
    let Some(setup) = for_workers() else { return };
    let mut server = setup.start();
    let mut client = server.client();
    for change in ["SELECT 7", "FLUSHDB", "SELECT 0", "FLUSHALL"] {
        client.run(change);
        assert_rules_hold_from_nothing(&mut client);
    }
    let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP g b BLOCK 0 STREAMS jobs >");
    client.pipeline(["FLUSHALL", "XADD jobs 5 n 5", "XADD jobs 6 n 6"]);
    assert_eq!(reader.read()[0][1].items().len(), 1);
    assert_eq!(client.state_keys(""), [""; 0]);
    server.restart();
    assert_rules_hold_from_nothing(&mut server.client());
}

#[test]
fn a_new_shard_has_them_from_its_first_command() {
    if let Some(setup) = for_workers() {
        assert_rules_hold_from_nothing(&mut Cluster::start(setup, 0).client_for("jobs"));
    }
}

#[test]
fn they_reach_streams_that_no_command_names() {
    let mut server = Server::start();
    (server.client()).pipeline(["SELECT 3", "XADD s 1 n 1", "XGROUP CREATE s g $", "SAVE"]);
    server.restart_with(|setup| setup.module_args("template t * * TRIM"));
    let mut client = server.client();
    client.run("SELECT 3");
    eventually("it is trimmed", || client.run("XLEN s") == 0);
    assert_eq!(client.run("STREAM.POLICY GET s g")["trimmed"], 1);
}

#[test]
fn a_stored_one_of_the_same_name_wins_until_it_is_deleted() {
    let server = with(
        "template template * template DLQ template MAXDELIVERIES 1 IDLE 9 TEMPLATE b * * ALERT 1",
    )
    .start();
    let mut client = server.client();
    let listed = |client: &mut Client| {
        let describe = |it: &testkit::Reply| {
            (
                it["name"].text(),
                it["configured"].int(),
                it["stored"].int(),
            )
        };
        Vec::from_iter(
            client
                .run("STREAM.TEMPLATE LIST")
                .items()
                .iter()
                .map(describe),
        )
    };
    client.run("XGROUP CREATE s g 0 MKSTREAM");
    assert_mentions(
        &client.fail("STREAM.TEMPLATE DEL b"),
        &["module's arguments"],
    );
    assert_eq!(client.run("STREAM.TEMPLATE SET b * * ALERT 2")["alert"], 1);
    client.run("DEBUG RELOAD");
    assert_eq!(
        listed(&mut client),
        [("b".into(), 0, 1), ("template".into(), 1, 0)]
    );
    assert_eq!(client.run("STREAM.POLICY GET s g")["alert"], 2);
    assert_eq!(client.run("STREAM.TEMPLATE DEL b"), 1);
    assert_eq!(
        listed(&mut client),
        [("b".into(), 1, 0), ("template".into(), 1, 0)]
    );
    assert_eq!(client.run("STREAM.POLICY GET s g")["alert"], 1);
    assert_eq!(client.state_keys(""), [""; 0]);
}

#[test]
fn a_bad_one_refuses_the_load_and_names_its_word() {
    let many: String = (0..129)
        .map(|n| format!("template t{n} * * TRIM "))
        .collect();
    let has_retry = Server::start().client().is_at_least(7, 0);
    for (arguments, cause) in [
        ("template", "name is missing"),
        ("template t *", "group-pattern is missing"),
        ("template t * *", "needs at least one of"),
        ("template t * * TRIM guard off", "guard"),
        ("template t * * TRIM template u * * REAP soon", "soon"),
        ("template t * * TRIM template t * * TRIM", "given twice"),
        ("template t * * TRIM DRYRUN", "DRYRUN"),
        (
            "template t * * RETRY 9 BACKLOG SKIP",
            if has_retry { "BACKLOG SKIP" } else { "7.0" },
        ),
        (&many, "more than 128"),
    ] {
        let log = with(arguments).try_start().err().expect(arguments);
        assert_mentions(&log, &["safestream is not loaded: template", cause]);
    }
}
