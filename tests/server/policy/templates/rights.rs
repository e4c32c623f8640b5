//! A template takes the rights to every key that it can reach.

use super::*;
use crate::support::callers::login;

#[test]
fn set_needs_each_right_for_every_key_that_the_patterns_can_match() {
    let (server, mut admin) = start();
    let queues = "DLQ :dlq MAXDELIVERIES 3 IDLE 1";
    for (rules, pattern, options, is_allowed) in [
        ("~t:* +@all", "t:*", "TRIM", true),
        ("~t:* +@all", "t:eu:?", "TRIM", true),
        ("~t:* +@all", "t*", "TRIM", false),
        ("~t:* +@all", "*", "TRIM", false),
        ("~t:? +@all", "t:*", "TRIM", false),
        ("~t:\\* +@all", "t:*", "TRIM", false),
        ("~t:[^a]* +@all", "t:*", "TRIM", false),
        ("~t:a +@all", "t:[ab]", "TRIM", false),
        ("~t:* +@all -xtrim", "t:*", "TRIM", false),
        ("~t:* +@all -xtrim", "t:*", "REAP 1", true),
        ("~t:* +@all", "t:*", queues, false),
        ("~t:* ~{t:* +@all", "t:*", queues, true),
    ] {
        let mut user = login(&server, "app", rules);
        for dry_run in ["DRYRUN", ""] {
            let answer = user.ask(format!(
                "STREAM.TEMPLATE SET n {pattern} * {options} {dry_run}"
            ));
            let is_denied = answer
                .error()
                .is_some_and(|error| error.starts_with("NOPERM"));
            assert_eq!(
                !is_denied,
                is_allowed && admin.has_acl_checks(),
                "{rules} {pattern}: {answer:?}"
            );
        }
        assert_eq!(
            admin.run("STREAM.TEMPLATE DEL n"),
            i64::from(is_allowed && admin.has_acl_checks())
        );
    }
}

#[test]
fn a_user_can_neither_see_nor_end_a_template_beyond_their_keys() {
    let (server, mut admin) = start();
    admin.pipeline([
        "STREAM.TEMPLATE SET secret s:* * TRIM",
        "XGROUP CREATE s:1 g 0 MKSTREAM",
        TRIMMING,
    ]);
    let mut user = login(&server, "app", "~t:* +@all");
    for command in [
        "STREAM.TEMPLATE DEL secret",
        "STREAM.TEMPLATE SET secret t:* * TRIM",
    ] {
        assert!(user.fail(command).starts_with("NOPERM"));
    }
    assert_eq!(names(&mut admin), ["secret", "tenants"]);
    if admin.has_acl_checks() {
        assert_eq!(names(&mut user), ["tenants"]);
        assert!(user.run("STREAM.POLICY LIST").items().is_empty());
        let mut reader = login(&server, "reader", "%R~* +@all");
        assert!(reader.fail(TRIMMING).starts_with("NOPERM"));
    }
}

#[test]
fn changing_templates_is_for_administrators() {
    let (server, mut admin) = start();
    // Earlier servers have no categories for a module's commands.
    let users = match admin.has_acl_categories() {
        true => vec!["+@all -@admin", "+@read +@write +@stream"],
        false => vec!["+@all -stream.template"],
    };
    for rules in users {
        let mut user = login(&server, "app", &format!("~* {rules}"));
        for command in [
            TRIMMING,
            "STREAM.TEMPLATE DEL tenants",
            "STREAM.TEMPLATE PAUSE *",
            "STREAM.TEMPLATE RESUME *",
        ] {
            assert_mentions(&user.fail(command), &["NOPERM"]);
        }
        assert_eq!(
            user.ask("STREAM.TEMPLATE LIST").error().is_none(),
            admin.has_acl_categories()
        );
    }
}
