//! This library and a released one carry on each other's work. `make test-rollback` builds that one.

use std::path::PathBuf;

use testkit::{Server, eventually, paths};

use crate::support::cases::{Started, cases};
use crate::support::jobs::JobControl;
use crate::support::queue::queue;

fn released() -> PathBuf {
    std::env::var_os("SAFESTREAM_RELEASED")
        .expect("the released library")
        .into()
}

fn assert_work_carries_over(from: PathBuf, to: PathBuf) {
    let is_from_release = from == released();
    let mut server = Server::builder().module_at(from).start();
    let mut client = server.client();
    let mut jobs = Started(Vec::new());
    for case in cases("") {
        case.prepare(&mut client);
        let mut command = case.command();
        // Release 0.1 has no `FORCE` for `REDRIVE`.
        command
            .0
            .retain(|word| !(is_from_release && word == b"FORCE"));
        jobs.0.push((case, client.start_paused(command)));
    }
    queue(4).restore(&mut client, "s");
    client.run("STREAM.POLICY SET s g DLQ d MAXDELIVERIES 9 IDLE 1 ORPHANS RATE 7 REAP 99999999 TRIM ALERT 8");
    let rules =
        |server: &Server| server.client().run("STREAM.POLICY GET s g").items()[..20].to_vec();
    let before = rules(&server);
    client.run("SAVE");

    server.restart_with(|setup| setup.module_at(to));
    let mut client = server.client();
    jobs.assert_still_paused(&mut client);
    jobs.finish(&mut client);
    assert_eq!(rules(&server), before);
    client.run("XCLAIM s g alice 0 1-0 IDLE 90000 RETRYCOUNT 9 JUSTID");
    eventually("the policy dead-letters", || client.run("XLEN d") == 1);
    assert_eq!(client.stat("unreadable_state_keys"), 0);
}

#[test]
#[ignore = "make test-rollback runs it"]
fn jobs_and_a_policy_carry_on_after_an_upgrade() {
    assert_work_carries_over(released(), paths::module());
}

#[test]
#[ignore = "make test-rollback runs it"]
fn jobs_and_a_policy_carry_on_after_a_rollback() {
    assert_work_carries_over(paths::module(), released());
}
