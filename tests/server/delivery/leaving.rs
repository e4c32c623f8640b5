//! Deletions and purges that would take a message which is only waiting for its retry.

use super::*;
use crate::support::callers::Route;
use crate::support::queue::{failing, serving_from};

#[test]
fn a_consumer_that_is_deleted_leaves_its_entries_due() {
    for guard in ["guard protect", "guard off"] {
        let rules = format!("{RETRY} BACKOFF {HOUR_MS} {HOUR_MS}");
        let (_server, mut client) =
            or_refused!(ruled_from(Server::builder().module_args(guard), &rules, 3));
        read(&mut client, "a", 3);
        for (route, count) in Route::ALL.into_iter().zip(2..) {
            assert_eq!(route.run(&mut client, "XGROUP DELCONSUMER s g a"), 3);
            assert_eq!(call!(client, "XGROUP", "DELCONSUMER", "s", "g", PARKING), 3);
            assert_eq!(client.run("XINFO CONSUMERS s g").items().len(), 1);
            assert_eq!(read(&mut client, "a", 10), [1, 2, 3]);
            assert_eq!(holder(&mut client, 3), ("a".into(), count));
        }
        assert_eq!(client.run("XGROUP DELCONSUMER s g nobody"), 0);
        assert!(
            client
                .fail("XGROUP DELCONSUMER s other a")
                .starts_with("NOGROUP")
        );
    }
}

#[test]
fn so_does_one_that_holds_too_much_for_one_step_but_not_its_skipped_backlog() {
    for (backlog, left) in [("REPLAY", 20_000), ("SKIP", 10_000)] {
        let (_server, mut client) = serving_from(
            Server::builder().module_args("guard-threshold 1000"),
            &failing(20_000),
        );
        or_refused!(set(&mut client, "s", &format!("RETRY 60000 BACKLOG {backlog}")).then_some(()));
        assert_eq!(client.run("XGROUP DELCONSUMER s g alice"), 10_000);
        assert_eq!(
            (
                client.pending("s", "g"),
                client.stat("guard_protected") + client.stat("guard_warned")
            ),
            (left, 1)
        );
        assert!(client.run("XPENDING s g - + 1 alice").items().is_empty());
    }
}

#[test]
fn a_purge_by_idle_time_takes_only_what_the_rule_leaves_alone() {
    let (_server, mut client) = or_refused!(ruled("MAXPENDING 99", 4));
    read(&mut client, "a", 4);
    set_idle(&mut client, &[1], 3 * HOUR_MS);
    set(
        &mut client,
        "s",
        &format!("RETRY {} BACKLOG SKIP", 2 * HOUR_MS),
    );
    client.run("STREAM.NACK s g a DELAY 9000000 IDS 1 2");
    set_idle(&mut client, &[2, 3], HOUR_MS);
    let job = client.complete("STREAM.PURGE s g IDLE 500");
    assert!(
        job["affected"] == 1 && job["skipped-because"]["under-retry"] == 2,
        "{job:?}"
    );
    assert_eq!(numbers(&client.run("XPENDING s g - + 9")), [2, 3, 4]);
}

#[test]
fn the_report_advises_no_purge_of_a_paused_group() {
    let (_server, mut client) = or_refused!(ruled("MAXPENDING 99", 2));
    read(&mut client, "a", 2);
    client.run("XDEL s 1");
    assert!(
        client
            .run("STREAM.DOCTOR s")
            .text()
            .contains("STREAM.PURGE")
    );
    client.run("STREAM.POLICY PAUSE s g");
    assert!(
        !client
            .run("STREAM.DOCTOR s")
            .text()
            .contains("STREAM.PURGE")
    );
}
