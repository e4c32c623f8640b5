//! Acknowledgements that come after the lease.

use super::*;
use crate::support::checks::assert_mentions;

const RULES: &str = "RETRY 3600000 DLQ dlq MAXDELIVERIES 2";

fn is_reported(client: &mut Client) -> bool {
    let findings = client.run("STREAM.PENDINGSTATS s g")["findings"].texts();
    findings.contains(&"lease-too-short".into())
}

#[test]
fn two_workers_that_finish_one_entry_show_it_and_the_suggested_lease_ends_it() {
    let (server, mut client) = or_refused!(ruled(RULES, 2));
    read(&mut client, "a", 2);
    client.run("STREAM.NACK s g a IDS 1 2");
    set_idle(&mut client, &[1], HOUR_MS * 3 / 2);
    assert_eq!(
        [read(&mut client, "b", 1), read(&mut client, "b", 1)],
        [[1], [2]]
    );
    client.pipeline(["XACK s g 1", "XACK s g 2", "XACK s g 2"]);
    assert!(!is_reported(&mut client));
    client.run("XACK s g 1");
    assert!(is_reported(&mut client));
    server.wait_for_log("lease-too-short db=0 key=s group=g lease-ms=3600000 took-ms=540");

    let report = client.run("STREAM.DOCTOR s").text();
    assert_mentions(
        &report,
        &["[lease-too-short]", "STREAM.POLICY SET s g RETRY 108"],
    );
    let line = report
        .lines()
        .find(|line| line.contains("STREAM.POLICY SET s g"));
    client.run(line.unwrap().trim());
    assert!(!is_reported(&mut client));
    assert_eq!(client.run(GET)["max-deliveries"], 2);
}

#[test]
fn a_dead_letter_that_is_finished_after_all_is_not_redriven() {
    let (_server, mut client) = or_refused!(ruled("RETRY 3600000 DLQ dlq MAXDELIVERIES 1", 4));
    (0..4).for_each(|_| _ = read(&mut client, "a", 1));
    expire(&mut client, &[1, 2]);
    client.pipeline([
        "STREAM.NACK s g a IDS 1 3",
        "STREAM.NACK s g a FATAL IDS 1 4",
    ]);
    await_letters(&mut client, 4);
    client.pipeline([
        "XGROUP CREATE dlq audit 0",
        "XREADGROUP GROUP audit c STREAMS dlq >",
    ]);
    // Nor is an entry of another database this one, and a worker that gave one up has not finished it.
    client.pipeline([
        "SELECT 1",
        "XGROUP CREATE s g 0 MKSTREAM",
        "STREAM.POLICY SET s g RETRY 9 DLQ dlq MAXDELIVERIES 1",
        "XACK s g 2",
        "SELECT 0",
    ]);
    assert_eq!(client.run("XACK s g 1 3 4"), 0);
    let mut left: Vec<_> = await_letters(&mut client, 0)
        .iter()
        .map(|letter| letter.0)
        .collect();
    left.sort_unstable();
    assert_eq!((left, client.pending("dlq", "audit")), (vec![2, 3, 4], 3));
    assert!(is_reported(&mut client));
    assert_eq!(
        client.complete("STREAM.DLQ REDRIVE dlq s g ALL FORCE")["affected"],
        3
    );
}

#[test]
fn so_it_is_for_one_that_a_cap_took_from_its_worker_and_that_blames_no_lease() {
    let (_server, mut client) = or_refused!(ruled(RULES, 2));
    read(&mut client, "a", 2);
    client.run("XTRIM s MAXLEN 0");
    client.atomically(["XACK s g 1"]);
    assert_eq!(await_letters(&mut client, 0), [letter(2, 1, "trimmed")]);
    assert!(!is_reported(&mut client));
}

#[test]
fn a_record_that_a_redrive_was_told_to_keep_stays() {
    let (_server, mut client) = or_refused!(ruled("RETRY 3600000 DLQ dlq MAXDELIVERIES 1", 1));
    read(&mut client, "a", 1);
    expire(&mut client, &[1]);
    await_letters(&mut client, 1);
    client.complete("STREAM.DLQ REDRIVE dlq s g ALL TO b KEEP");
    client.pipeline(["XACK s g 1", "XACK s g 1"]);
    assert_eq!(client.run("XLEN dlq"), 1);
}
