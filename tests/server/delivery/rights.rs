//! A rule never makes a read fail, and never lets anyone read who could not.

use super::*;
use crate::support::callers::{Route, login};
use crate::support::checks::{assert_mentions, let_ticks_pass};

const READ: &str = "XREADGROUP GROUP g a COUNT 2 STREAMS s >";

#[test]
fn a_user_without_the_stand_in_reads_natively_and_the_policy_says_so() {
    for guard in ["guard protect", "guard off"] {
        let (server, mut admin) = or_refused!(ruled_from(
            Server::builder().module_args(guard),
            "MAXPENDING 1",
            20
        ));
        let mut user = login(&server, "app", "~s +xreadgroup +multi +exec +eval");
        for route in Route::ALL {
            assert_eq!(delivered(&route.run(&mut user, READ)).len(), 2);
        }
        assert_mentions(
            &admin.run(GET)["held-up"].text(),
            &["+stream.guard.xreadgroup"],
        );
        assert_eq!(
            [
                admin.stat("reads_not_served"),
                admin.stat("policies_held_up")
            ],
            [3, 1]
        );

        admin.run("ACL SETUSER app +stream.guard.xreadgroup");
        for route in Route::ALL {
            assert!(route.run(&mut user, READ).is_nil());
        }
        assert!(admin.run(GET)["held-up"].is_nil());
    }
}

#[test]
fn a_user_without_the_native_right_or_the_key_gets_nothing() {
    let (server, mut admin) = or_refused!(ruled(RETRY, 2));
    read(&mut admin, "dead", 1);
    expire(&mut admin, &[1]);
    for rules in ["~* +@all -xreadgroup", "~other +@all"] {
        let mut user = login(&server, "app", rules);
        Route::ALL
            .iter()
            .for_each(|route| route.assert_denied(&mut user, READ));
    }
    assert_eq!((admin.pending("s", "g"), holder(&mut admin, 1).1), (1, 1));
}

#[test]
fn a_right_that_is_taken_away_while_no_filter_runs_is_missed_at_once() {
    let server = Server::builder().module_args("guard off").start();
    let mut client = server.client();
    client.await_discovery();
    client.run("XGROUP CREATE s g 0 MKSTREAM");
    add(&mut client, [1]);
    assert_eq!(read(&mut client, "alice", 1), [1]);
    client.run("ACL SETUSER default -xclaim");
    let answer = client.ask("STREAM.EXTEND s g alice 1-0");
    let is_refused = answer.error().is_some_and(|text| text.contains("XCLAIM"));
    assert_eq!(is_refused, client.has_acl_checks(), "{answer:?}");
}

#[test]
fn a_stand_in_gives_no_right_that_was_just_taken_away_while_no_filter_runs() {
    let server = Server::builder().module_args("guard off").start();
    let mut client = server.client();
    client.await_discovery();
    client.send("ACL SETUSER default -xadd");
    client.send("STREAM.GUARD.XADD s * f v");
    assert_eq!(client.read(), "OK");
    assert_mentions(client.read().error().unwrap_or_default(), &["NOPERM"]);
}

const REVOKE: &str = "ACL SETUSER app -xreadgroup";

/// `revoke` sets a rule and runs [`REVOKE`], with two connections. It answers `None` if the rule is refused.
fn assert_revoked_by(guard: &str, revoke: impl FnOnce(&mut Client, &mut Client) -> Option<()>) {
    let server = Server::builder().module_args(guard).start();
    let (mut admin, mut user) = (server.client(), login(&server, "app", "~* &* +@all"));
    admin.await_discovery();
    admin.run("XGROUP CREATE s g 0 MKSTREAM");
    add(&mut admin, [1]);
    or_refused!(revoke(&mut admin, &mut server.client()));
    for _ in 0..2 {
        for read in [READ, "STREAM.RECEIVE s g a"] {
            assert_mentions(&user.fail(read), &["NOPERM"]);
        }
        let_ticks_pass(&mut admin);
    }
}

#[test]
fn a_right_is_gone_although_a_pause_held_its_removal() {
    assert_revoked_by("guard protect", |admin, _| {
        set(admin, "s", RETRY).then_some(())?;
        admin.run("CLIENT PAUSE 400 ALL");
        admin.run(REVOKE);
        Some(())
    });
}

#[test]
fn a_right_is_gone_although_a_pause_held_the_transaction_that_removed_it() {
    assert_revoked_by("guard protect", |admin, other| {
        set(admin, "s", RETRY).then_some(())?;
        other.pipeline(["MULTI", REVOKE, "SET x 1"]);
        admin.run("CLIENT PAUSE 400 WRITE");
        other.run("EXEC");
        Some(())
    });
}

#[test]
fn a_right_is_gone_although_its_removal_was_queued_before_the_filter_started() {
    assert_revoked_by("guard off", |admin, other| {
        other.pipeline(["MULTI", REVOKE]);
        set(admin, "s", RETRY).then_some(())?;
        let_ticks_pass(admin);
        // The filter takes the next `EXEC` for the end of this one.
        admin.run("MULTI");
        other.run("EXEC");
        admin.run("DISCARD");
        Some(())
    });
}
