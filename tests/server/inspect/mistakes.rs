//! Mistyped commands that succeed: they work as before, and are reported.

use super::report_words;
use crate::support::callers::login;
use crate::support::checks::assert_mentions;
use crate::support::jobs::JobControl;
use crate::support::queue::{failing, serving};

#[test]
fn each_shows_in_its_reply_in_the_log_and_in_the_report() {
    for (command, affected, named) in [
        (
            "STREAM.SAFEDEL s GROUP g CONSUMER alice HANDOVER bbo",
            4,
            r#"no consumer "bbo""#,
        ),
        (
            "STREAM.DLQ REDRIVE dlq s g ALL TO bbo",
            1,
            r#"no consumer "bbo""#,
        ),
        ("STREAM.DLQ REDRIVE dql s g ALL FORCE", 0, r#"no key "dql""#),
        ("STREAM.DLQ DISCARD dql ALL", 0, r#"no key "dql""#),
    ] {
        let (server, mut client) = serving(&failing(10));
        client.run("STREAM.DLQ ADD s dlq g 500 1-0");
        let planned = client.complete(format!("{command} DRYRUN"));
        assert_eq!(client.stat("likely_mistakes"), 0);
        let record = client.complete(command);
        assert!(
            record["affected"] == affected && record["warning"] == planned["warning"],
            "{record:?}"
        );
        for text in [
            record["warning"].text(),
            server.log(),
            report_words(&mut client, "STREAM.DOCTOR"),
        ] {
            assert_mentions(&text, &[named]);
        }
        assert_eq!(
            report_words(&mut client, "STREAM.DOCTOR s").contains(named),
            command.contains(" s ")
        );
        assert_eq!(client.stat("likely_mistakes"), 1);
    }
}

#[test]
fn one_that_is_repeated_is_logged_once_and_shown_to_those_who_may_see_the_keys() {
    let (server, mut client) = serving(&failing(10));
    (0..3).for_each(|_| _ = client.complete("STREAM.DLQ REDRIVE dql s g ALL FORCE"));
    assert_eq!(server.log().matches("likely-mistake").count(), 1);
    let report = report_words(&mut client, "STREAM.DOCTOR s");
    assert_mentions(&report, &["likely-mistake", "the last of 3", "dql"]);
    let mut restricted = login(&server, "app", "~s +@all");
    assert!(!report_words(&mut restricted, "STREAM.DOCTOR s").contains("likely-mistake"));
}

#[test]
fn the_same_commands_spelled_right_get_no_warning() {
    let (server, mut client) = serving(&failing(10));
    client.run("STREAM.DLQ ADD s dlq g timeout-5 1-0 2-0");
    for command in [
        "STREAM.SAFEDEL s GROUP g CONSUMER alice HANDOVER bob",
        "STREAM.DLQ REDRIVE dlq s g ALL TO bob",
        "STREAM.DLQ REDRIVE dlq s g ALL TO bob",
        "STREAM.DLQ DISCARD dlq ALL",
    ] {
        assert!(client.complete(command)["warning"].is_nil(), "{command}");
    }
    assert!(client.stat("likely_mistakes") == 0 && !server.log().contains("likely-mistake"));
}
