//! `STREAM.DLQ REDRIVE`.

use testkit::{Client, Id, Server, call, cmd, eventually};

use crate::support::checks::{assert_mentions, assert_refused, everything};
use crate::support::jobs::JobControl;
use crate::support::letters::{buried_numbers, bury_all, contents};
use crate::support::persistence::Files;
use crate::support::queue::{
    failing, numbers_up_to, pending_numbers, queue, serving, serving_from,
};

/// The fixtures number their own entries.
const REDRIVE: &str = "STREAM.DLQ REDRIVE dlq s g FORCE";
const SIZE: i64 = 3000;

fn with_dead_letters(count: i64) -> (Server, Client) {
    let (server, mut client) = serving(&failing(count));
    bury_all(&mut client);
    (server, client)
}

/// The numbers in the payloads that were appended to `s`.
fn appended(client: &mut Client) -> Vec<i64> {
    let entries = client.run("XRANGE s 1000000 +");
    let numbers = entries.items().iter().map(|entry| entry[1]["n"].text());
    numbers.map(|n| n.parse().expect("a number")).collect()
}

/// `affected` and `skipped`, which a dry run must foretell without changing anything.
#[track_caller]
fn redrive(client: &mut Client, options: &str) -> [i64; 2] {
    let before = everything(client);
    let trial = client.complete(format!("{REDRIVE} {options} DRYRUN"));
    assert!(everything(client) == before, "{options}");
    let ended = client.complete(format!("{REDRIVE} {options}"));
    let [foretold, done] = [trial, ended].map(|job| [job["affected"].int(), job["skipped"].int()]);
    assert_eq!(foretold, done, "{options}");
    done
}

#[test]
fn each_selection_moves_its_records_and_no_others() {
    let (_server, mut client) = serving(&failing(9));
    let slow = client.run("STREAM.DLQ ADD s dlq g slow 1 2 3 4 5");
    client.run("STREAM.DLQ ADD s dlq g bad 6 7");
    client.run("STREAM.DLQ ADD s dlq g slow 8 9");
    let (second, fourth) = (slow[1].id(), slow[3].id());
    let by_id = format!("IDS 4 {fourth} {second} {second} 5-5");
    for (options, counts, left) in [
        (&*by_id, [2, 1], &[1, 3, 5, 6, 7, 8, 9][..]),
        ("REASON bad", [2, 0], &[1, 3, 5, 8, 9]),
        ("REASON none", [0, 0], &[1, 3, 5, 8, 9]),
        ("ALL COUNT 2", [2, 0], &[5, 8, 9]),
        ("ALL KEEP COUNT 1", [1, 0], &[5, 8, 9]),
        ("ALL", [3, 0], &[]),
        ("ALL", [0, 0], &[]),
    ] {
        assert_eq!(redrive(&mut client, options), counts, "{options}");
        assert_eq!(buried_numbers(&mut client), left, "{options}");
    }
    assert_eq!(appended(&mut client), [2, 4, 6, 7, 1, 3, 5, 5, 8, 9]);
}

#[test]
fn foreign_entries_lost_payloads_and_other_sources_stay() {
    let (_server, mut client) = serving(&queue(4));
    client.pipeline([
        "COPY s t",
        "XDEL s 2",
        "STREAM.DLQ ADD s dlq g why 1",
        "XADD dlq * note hello",
        "XADD dlq * dlq:source s dlq:source_id 1-0 dlq:group g n 1",
        "STREAM.DLQ ADD s dlq other why 3",
        "STREAM.DLQ ADD t dlq g why 3",
        "STREAM.DLQ ADD s dlq g why 2 4",
    ]);
    let staying = contents(&mut client, "dlq")[1..6].to_vec();
    assert_eq!(redrive(&mut client, "ALL FANOUT"), [2, 3]);
    assert_eq!(contents(&mut client, "dlq"), staying);
    assert_eq!(appended(&mut client), [1, 4]);

    let others = client.run("XRANGE dlq - +")[2][0].id();
    let by_id = format!("IDS 1 {others} FANOUT");
    assert_eq!(redrive(&mut client, &by_id), [0, 1]);
}

#[test]
fn another_group_gets_a_message_again_only_with_fanout() {
    let (_server, mut client) = serving(&queue(4));
    client.pipeline(["XGROUP SETID s other $", "STREAM.DLQ ADD s dlq g why 1 2"]);
    let refusal = "DLQ REDRIVE dlq s g ALL | ERR | other | FANOUT | TO";
    assert_refused(&mut client, refusal);

    let before = client.snapshot("s").expect("the stream");
    assert_eq!(redrive(&mut client, "ALL TO carol COUNT 1"), [1, 0]);
    let after = client.snapshot("s").expect("the stream");
    assert_eq!(after.entries, before.entries);
    assert_eq!(after.groups[1], before.groups[1]);

    assert_eq!(redrive(&mut client, "ALL FANOUT"), [1, 0]);
    let replayed = client.run("XREADGROUP GROUP other o STREAMS s >");
    assert_eq!(replayed[0][1][0][1].items(), ["n", "2"]);
}

#[test]
fn a_group_created_mid_way_stops_a_redrive_without_fanout() {
    let (_server, mut client) = with_dead_letters(SIZE);
    let job = client.start_paused(format!("{REDRIVE} ALL"));
    client.run("XGROUP CREATE s late $");
    let ended = client.outcome(&job);
    assert_mentions(&ended["error"].text(), &["late", "FANOUT"]);
    assert!(client.run("XREADGROUP GROUP late l STREAMS s >").is_nil());
    assert_eq!(client.run("XLEN dlq"), SIZE - ended["affected"].int());
}

#[test]
fn to_makes_the_original_pending_with_a_count_of_zero() {
    let (server, mut client) = with_dead_letters(2);
    let replica = server.plain_replica();
    assert_eq!(redrive(&mut client, "ALL TO carol"), [2, 0]);
    let state = client.snapshot("s").expect("the stream");
    let rows = &state.groups[0].pending;
    assert!(
        rows.len() == 2 && (rows.iter()).all(|row| row.owner == "carol" && row.deliveries == 0)
    );
    replica.catch_up_with(&server);
    assert_eq!(replica.client().snapshot("s"), Some(state));

    assert!(client.run("XREADGROUP GROUP g carol STREAMS s >").is_nil());
    let own = client.run("XREADGROUP GROUP g carol COUNT 1 STREAMS s 0");
    assert_eq!(own[0][1][0][1].items(), ["n", "1"]);
    let claimed = client.run("STREAM.RECLAIM s g dave 0 CURSOR 2");
    assert_eq!(claimed["entries"][0][2], 1);
}

#[test]
fn to_skips_an_original_that_is_gone_differs_or_is_pending_again() {
    let (_server, mut client) = with_dead_letters(4);
    client.pipeline([
        "DEL s",
        "XADD s 2 n another",
        "XADD s 3 n 3",
        "XADD s 4 n 4",
        "XGROUP CREATE s g $",
        "XCLAIM s g bob 0 3 FORCE",
    ]);
    assert_eq!(redrive(&mut client, "ALL TO carol"), [1, 3]);
    assert_eq!(buried_numbers(&mut client), [1, 2, 3]);
    assert_eq!(pending_numbers(&mut client), [3, 4]);
    assert_eq!(client.run("XPENDING s g 3 3 1")[0][1], "bob");
}

#[test]
fn keep_leaves_a_record_to_fall_back_on_when_a_trim_orphans_the_entry() {
    let (_server, mut client) = with_dead_letters(1);
    assert_eq!(redrive(&mut client, "ALL TO carol KEEP"), [1, 0]);
    client.run("XTRIM s MAXLEN 0");
    assert_eq!(redrive(&mut client, "ALL KEEP"), [1, 0]);
    assert_eq!(appended(&mut client), [1]);
}

#[test]
fn two_redrives_at_once_send_each_record_once() {
    let (_server, mut client) = with_dead_letters(SIZE);
    let selections = ["ALL", "ALL", "REASON max-deliveries"];
    let jobs = client.atomically(selections.map(|which| format!("{REDRIVE} {which}")));
    assert_eq!(jobs[0]["id"], jobs[1]["id"]);
    let moved = [0, 2].map(|job| client.finish(&jobs[job])["affected"].int());
    assert_eq!(moved[0] + moved[1], SIZE);
    assert_eq!(appended(&mut client), numbers_up_to(SIZE, |_| true));
}

#[test]
fn a_redrive_that_keeps_its_records_does_not_run_beside_another() {
    let (_server, mut client) = with_dead_letters(SIZE);
    let job = client.start_paused(format!("{REDRIVE} ALL KEEP"));
    let refusal = format!("DLQ REDRIVE dlq s g ALL FORCE | ERR | {}", job["id"].text());
    assert_refused(&mut client, &refusal);
    client.finish(&job);
    assert_eq!(appended(&mut client), numbers_up_to(SIZE, |_| true));
}

#[test]
fn a_redrive_that_is_cancelled_or_killed_sends_each_record_once() {
    let (mut server, mut client) = serving_from(
        Files::AofWithPreamble.on(Server::builder()),
        &failing(2 * SIZE),
    );
    bury_all(&mut client);
    let cancelled = client.start_paused(format!("{REDRIVE} ALL"));
    client.job("CANCEL", &cancelled);
    // With KEEP only the job's stored position stands between a restart and a second copy.
    let job = client.run(format!("{REDRIVE} ALL KEEP RATE 5000"));
    client.await_progress(&job);
    server.restart();
    let mut client = server.client();
    client.await_discovery();
    eventually("the job is over", || client.state_keys("job").is_empty());
    assert_eq!(appended(&mut client), numbers_up_to(2 * SIZE, |_| true));
}

#[test]
fn it_ends_although_the_messages_fail_straight_back() {
    let (_server, mut client) = with_dead_letters(SIZE);
    let job = client.run(format!("{REDRIVE} ALL RATE 10000"));
    let mut failed = 0;
    eventually("every message has failed again", || {
        let read = client.run("XREADGROUP GROUP g bob COUNT 500 STREAMS s >");
        if !read.is_nil() {
            let ids = Vec::from_iter(read[0][1].items().iter().map(|entry| entry[0].id()));
            call!(client, "STREAM.DLQ", "ADD", "s", "dlq", "g", "again", ids);
            failed += ids.len() as i64;
        }
        failed >= SIZE
    });
    assert_eq!(client.finish(&job)["affected"], SIZE);
    assert_eq!(client.run("XLEN dlq"), SIZE);
}

#[test]
fn removing_a_record_leaves_no_orphan_in_the_queues_own_groups() {
    let (_server, mut client) = with_dead_letters(6);
    for (group, count) in [("alerts", 6), ("audit", 3)] {
        call!(client, "XGROUP", "CREATE", "dlq", group, 0);
        let read = cmd!("XREADGROUP", "GROUP", group, "c", "COUNT", count);
        call!(client, read, "STREAMS", "dlq", ">");
    }
    let second = client.run("XRANGE dlq - +")[1][0].id();
    for (options, pending) in [
        (format!("IDS 1 {second}"), [5, 2]),
        ("ALL COUNT 1 KEEP".into(), [5, 2]),
        ("ALL COUNT 3".into(), [2, 0]),
    ] {
        redrive(&mut client, &options);
        let found = ["alerts", "audit"].map(|group| client.pending("dlq", group));
        assert_eq!(found, pending, "{options}");
    }
}

#[test]
fn a_stream_that_cannot_take_the_message_leaves_the_record() {
    let (_server, mut client) = with_dead_letters(2);
    client.run("CONFIG SET maxmemory 1");
    assert_refused(&mut client, "DLQ REDRIVE dlq s g ALL | OOM");
    client.run("CONFIG SET maxmemory 0");
    call!(client, "XADD", "s", Id::MAX, "a", 1);
    assert_refused(&mut client, "DLQ REDRIVE dlq s g ALL | ERR | ID");
}

#[test]
fn appending_is_refused_unless_forced_where_the_producer_numbers_its_own_entries() {
    let (_server, mut client) = with_dead_letters(2);
    let refusal = "DLQ REDRIVE dlq s g ALL | ERR | clock | FORCE | TO
        DLQ REDRIVE dlq s g ALL FANOUT DRYRUN | ERR | FORCE";
    assert_refused(&mut client, refusal);
    client.run("XADD s 3-0 n 3");
    let in_place = client.complete("STREAM.DLQ REDRIVE dlq s g ALL TO bob KEEP");
    assert_eq!(in_place["affected"], 2);

    client.pipeline(["DEL s", "XGROUP CREATE s g 0 MKSTREAM"]);
    assert_refused(&mut client, refusal);
    client.run("XADD s 1541815603606036480-0 n 4");
    assert_refused(&mut client, refusal);

    client.pipeline(["DEL s", "XADD s * n 5", "XGROUP CREATE s g 0"]);
    assert_eq!(
        client.complete("STREAM.DLQ REDRIVE dlq s g ALL")["affected"],
        2
    );
}
