//! `STREAM.DLQ SWEEP`.

use testkit::fixture::{Entry, INCIDENT_LENGTH, Stream, incident};
use testkit::{Command, Id, Server, call};

use crate::support::checks::everything;
use crate::support::jobs::{JobControl, slow};
use crate::support::letters::{buried_numbers, contents};
use crate::support::persistence::Files;
use crate::support::queue::{
    backlog, failing, numbers_up_to, pending_numbers, queue, serving, serving_from,
};

const SWEEP: &str = "STREAM.DLQ SWEEP s dlq g";
const SIZE: i64 = 3000;

#[test]
fn it_takes_what_is_both_spent_and_idle_and_orphans_only_when_asked() {
    type Matches = fn(i64) -> bool;
    fn is_orphan(n: i64) -> bool {
        n < 300 || n == 778
    }
    let cases: [(&str, Matches); 6] = [
        ("MAXDELIVERIES 4 IDLE 0", |n| n % 5 >= 3 && !is_orphan(n)),
        ("MAXDELIVERIES 6 IDLE 0", |_| false),
        ("MAXDELIVERIES 1 IDLE 99000000 ORPHANS", |_| false),
        ("idle 5400000 maxdeliveries 5", |n| {
            n % 5 == 4 && n % 3 > 0 && !is_orphan(n)
        }),
        ("MAXDELIVERIES 5 IDLE 5400000 ORPHANS", |n| {
            n % 3 > 0 && (n % 5 == 4 || is_orphan(n))
        }),
        ("MAXDELIVERIES 1 IDLE 0 COUNT 7", |n| {
            (300..307).contains(&n)
        }),
    ];
    let (_server, mut client) = serving(&queue(1000));
    client.pipeline(["XTRIM s MINID 300", "XDEL s 778", "RENAME s original"]);
    for (options, matches) in cases {
        client.pipeline(["COPY original s REPLACE", "DEL dlq"]);
        let taken = numbers_up_to(1000, matches);
        let before = everything(&mut client);
        let trial = client.complete(format!("{SWEEP} {options} DRYRUN"));
        assert_eq!(trial["affected"], taken.len() as i64, "{options}");
        assert!(everything(&mut client) == before, "{options}");

        let mut expected = client.snapshot("s").expect("the stream");
        let pending = &mut expected.groups[0].pending;
        pending.retain(|row| !matches(row.id.ms as i64));
        let ended = client.complete(format!("{SWEEP} {options}"));
        assert_eq!(ended["affected"], trial["affected"], "{options}");
        assert_eq!(buried_numbers(&mut client), taken, "{options}");
        assert!(client.snapshot("s") == Some(expected), "{options}");
        for record in contents(&mut client, "dlq") {
            let lost = is_orphan(record["dlq:source_id"].id().ms as i64);
            assert_eq!(record["dlq:payload"], if lost { "lost" } else { "intact" });
            assert_eq!(record["dlq:reason"], "max-deliveries");
        }
    }
}

#[test]
fn the_incidents_orphans_do_not_become_empty_records() {
    let (_server, mut client) = serving(&incident(20_000));
    let ended = client.complete("STREAM.DLQ SWEEP s dlq stlm MAXDELIVERIES 1 IDLE 0");
    let intact = INCIDENT_LENGTH as i64;
    assert_eq!(client.run("XLEN dlq"), intact);
    assert_eq!(ended["skipped"], 20_000 - intact);
    assert_eq!(client.pending("s", "stlm"), 20_000 - intact);
}

#[test]
fn an_entry_retried_or_acknowledged_while_the_job_waits_is_left_alone() {
    let (_server, mut client) = serving(&failing(SIZE));
    let job = client.start_paused(format!("{SWEEP} MAXDELIVERIES 1 IDLE 600000"));
    client.pipeline(["XCLAIM s g carol 0 2999", "XACK s g 2998"]);
    assert_eq!(client.finish(&job)["affected"], SIZE - 2);
    assert_eq!(pending_numbers(&mut client), [2999]);
}

#[test]
fn two_sweepers_at_once_take_each_entry_once() {
    let (_server, mut client) = serving(&failing(SIZE));
    let sweep = |reason| format!("{SWEEP} MAXDELIVERIES 1 IDLE 0 REASON {reason}");
    let jobs = client.atomically([sweep("one"), sweep("two")]);
    let moved = [0, 1].map(|job| client.finish(&jobs[job])["affected"].int());
    assert!(moved[0] > 0 && moved[1] > 0, "{moved:?}");
    assert_eq!(moved[0] + moved[1], SIZE);
    assert_eq!(buried_numbers(&mut client), numbers_up_to(SIZE, |_| true));
}

#[test]
fn a_rate_holds_the_job_back() {
    let (_server, mut client) = serving(&failing(SIZE));
    let job = client.run(format!("{SWEEP} MAXDELIVERIES 1 IDLE 0 RATE 20"));
    client.await_progress(&job);
    let held = client.await_field(&job, "waiting-for", "rate");
    let allowed = 2 + held["elapsed-ms"].int() * 20 / 1000;
    assert!(held["affected"].int() <= allowed, "{held:?}");
    let moved = client.job("CANCEL", &job)["affected"].int();
    assert_eq!(client.run("XLEN dlq"), moved);
    assert_eq!(client.pending("s", "g"), SIZE - moved);
}

#[test]
fn a_queue_that_turns_unusable_mid_way_fails_the_job_and_loses_nothing() {
    let largest = format!("XADD dlq {}-{} a 1", u64::MAX, u64::MAX - 3);
    for (spoil, room) in [("SET dlq text", 0), (&*largest, 3)] {
        let (_server, mut client) = serving(&failing(SIZE));
        let job = client.start_paused(format!("{SWEEP} MAXDELIVERIES 1 IDLE 0"));
        let before = client.run("XLEN dlq").int();
        client.run(spoil);
        let ended = client.outcome(&job);
        assert_eq!(ended["state"], "failed", "{ended:?}");
        assert!(!ended["error"].bytes().is_empty());
        assert_eq!(ended["affected"], before + room);
        assert_eq!(client.pending("s", "g"), SIZE - before - room);
    }
}

#[test]
fn a_server_out_of_memory_mid_way_holds_the_job_until_there_is_room() {
    let (_server, mut client) = serving(&failing(SIZE));
    let job = client.start_paused(format!("{SWEEP} MAXDELIVERIES 1 IDLE 0"));
    client.run("CONFIG SET maxmemory 1");
    client.job("RESUME", &job);
    let held = client.await_field(&job, "waiting-for", "memory");
    assert_eq!(held["affected"], job["affected"]);
    client.run("CONFIG SET maxmemory 0");
    assert_eq!(client.finish(&job)["affected"], SIZE);
}

#[test]
fn large_payloads_shrink_a_slice_to_one_entry() {
    let server = slow().start();
    let mut client = server.client();
    let large = |index| Entry::new(Id::new(index + 1, 0), [("v", vec![b'x'; 2 << 20])]);
    let stream = Stream::new().entries(4, large).group(backlog("g", 4));
    stream.restore(&mut client, "s");
    let sweep = client.start_paused(format!("{SWEEP} MAXDELIVERIES 1 IDLE 0"));
    assert!(client.run("XLEN dlq").int() <= 1);
    assert_eq!(client.finish(&sweep)["affected"], 4);
    let redrive = client.start_paused("STREAM.DLQ REDRIVE dlq s g ALL FORCE");
    assert!(client.run("XLEN dlq").int() >= 3);
    assert_eq!(client.finish(&redrive)["affected"], 4);
}

#[test]
fn a_sweep_killed_mid_way_goes_on_after_the_restart() {
    let (mut server, mut client) =
        serving_from(Files::AofWithPreamble.on(Server::builder()), &failing(SIZE));
    let job = client.start_paused(format!("{SWEEP} MAXDELIVERIES 1 IDLE 0 COUNT 2500"));
    server.restart();
    let mut client = server.client();
    assert_eq!(client.finish(&job)["affected"], 2500);
    assert_eq!(buried_numbers(&mut client), numbers_up_to(2500, |_| true));
}

#[test]
fn an_entry_refused_as_fatal_is_dead_lettered_and_never_delivered_again() {
    for command in [
        "STREAM.DLQ SWEEP s dlq g MAXDELIVERIES 100 IDLE 99000000 WAIT",
        "STREAM.RECLAIM s g carol 99000000 DLQ dlq MAXDELIVERIES 100",
    ] {
        let (_server, mut client) = serving(&failing(3));
        if client.has_xnack() {
            client.run("XNACK s g FATAL IDS 1 2");
        } else {
            // The nearest that an older server comes to it.
            let claim = Command::from("XCLAIM s g bob 0 2 IDLE 99000000 RETRYCOUNT");
            call!(client, claim, i64::MAX, "JUSTID");
        }
        let without_queue = client.run("STREAM.RECLAIM s g carol 99000000");
        assert!(without_queue["entries"].items().is_empty());
        client.run(command);
        assert_eq!(pending_numbers(&mut client), [1, 3]);
        let record = &contents(&mut client, "dlq")[0];
        assert_eq!(record["dlq:retry_count"].text(), i64::MAX.to_string());
    }
}
