//! A redrive into a stream that its producers cap.

use std::collections::BTreeSet;

use testkit::{Client, Reply, Server, call, eventually};

use crate::support::checks::let_ticks_pass;
use crate::support::jobs::JobControl;
use crate::support::letters::contents;

const RECORDS: usize = 300;
const PRODUCE: &str = "XADD s MAXLEN 400 * n new";

/// Messages 0 to 299 are in the queue, and their originals are still in the stream.
fn with_dead_letters() -> (Server, Client) {
    let server = Server::start();
    let mut client = server.client();
    client.run("XGROUP CREATE s g 0 MKSTREAM");
    let ids = client.pipeline((0..RECORDS).map(|n| format!("XADD s MAXLEN 400 * n {n}")));
    client.run("XREADGROUP GROUP g a STREAMS s >");
    call!(client, "STREAM.DLQ", "ADD", "s", "dlq", "g", "why", ids);
    (server, client)
}

/// Reads from `id`, and sends `finish` for each entry.
fn consume(client: &mut Client, id: &str, finish: &[&str]) -> Vec<String> {
    let read = call!(client, "XREADGROUP", "GROUP", "g", "a", "STREAMS", "s", id);
    let entries: &[Reply] = if read.is_nil() {
        &[]
    } else {
        read[0][1].items()
    };
    client.pipeline(entries.iter().flat_map(|entry| {
        finish
            .iter()
            .map(|command| format!("{command} {}", entry[0].text()))
    }));
    entries.iter().map(|entry| entry[1]["n"].text()).collect()
}

#[test]
fn no_form_removes_a_record_whose_message_the_cap_can_take() {
    for form in ["", "FANOUT", "ONLY", "TO a"] {
        let (_server, mut client) = with_dead_letters();
        let job = client.run(format!("STREAM.DLQ REDRIVE dlq s g ALL {form}"))["id"].clone();
        eventually("it waits", || {
            call!(client, "STREAM.JOB", "INFO", job)["waiting-for"] == "readers"
        });
        assert!(
            client
                .fail("STREAM.DLQ REDRIVE dlq s g REASON why")
                .contains(&job.text())
        );
        client.pipeline([PRODUCE; 400]);
        eventually("it sees that", || {
            call!(client, "STREAM.JOB", "INFO", job)["skipped-because"]
                .get("trimmed")
                .is_some()
        });
        assert_eq!(contents(&mut client, "dlq").len(), RECORDS, "{form}");
    }
}

#[test]
fn nor_where_the_cap_has_not_shown_itself_lately() {
    let restart = |server: &mut Server| {
        server.client().pipeline(["XTRIM s MAXLEN 299", "SAVE"]);
        server.restart();
    };
    let restart_and_trim_once = |server: &mut Server| {
        server.client().run("SAVE");
        server.restart();
        server.client().await_discovery();
        server.client().run("XTRIM s MAXLEN 400");
    };
    let create_again = |server: &mut Server| {
        let mut client = server.client();
        client.run("DEL s");
        (0..5).for_each(|_| let_ticks_pass(&mut client));
        client.run("XGROUP CREATE s g 0 MKSTREAM");
    };
    let create_again_and_restart = |server: &mut Server| {
        let commands = ["DEL s", "XGROUP CREATE s g 0 MKSTREAM", PRODUCE, "SAVE"];
        server.client().pipeline(commands);
        server.restart();
    };
    let restart_with_room_left = |server: &mut Server| {
        server.client().run("SAVE");
        server.restart();
    };
    let restart_under_a_trim_rule = |server: &mut Server| {
        server
            .client()
            .pipeline(["STREAM.POLICY SET s g TRIM", "XTRIM s MAXLEN 10", "SAVE"]);
        server.restart();
    };
    for forget in [
        restart,
        restart_with_room_left,
        restart_under_a_trim_rule,
        restart_and_trim_once,
        create_again,
        create_again_and_restart,
    ] {
        let (mut server, _) = with_dead_letters();
        forget(&mut server);
        let mut client = server.client();
        let job = client.run("STREAM.DLQ REDRIVE dlq s g ALL")["id"].clone();
        eventually("it waits", || {
            call!(client, "STREAM.JOB", "INFO", job)["waiting-for"] == "readers"
        });
        assert_eq!(client.run("XLEN dlq"), RECORDS as i64);
        eventually("the job is done", || {
            consume(&mut client, ">", &["XACK s g"]);
            call!(client, "STREAM.JOB", "INFO", job)["state"] == "done"
        });
        assert_eq!(client.run("XLEN dlq"), 0);
    }
}

#[test]
fn a_message_that_a_tighter_trim_took_does_not_pass_for_acknowledged() {
    for (trim, restarts) in [
        ("XTRIM s MAXLEN 0", false),
        ("XTRIM s MINID 9999999999999", true),
    ] {
        let (mut server, mut client) = with_dead_letters();
        let job = client.run("STREAM.DLQ REDRIVE dlq s g ALL COUNT 50")["id"].clone();
        eventually("they are sent", || {
            call!(client, "STREAM.JOB", "INFO", job)["affected"] == 50
        });
        call!(client, "STREAM.JOB", "PAUSE", job);
        client.pipeline([trim, PRODUCE, "XREADGROUP GROUP g a STREAMS s >"]);
        if restarts {
            client.run("SAVE");
            server.restart();
            client = server.client();
            client.await_discovery();
        }
        call!(client, "STREAM.JOB", "RESUME", job);
        eventually("the job is done", || {
            call!(client, "STREAM.JOB", "INFO", job)["state"] == "done"
        });
        assert_eq!(client.run("XLEN dlq"), RECORDS as i64, "{trim}");
    }
}

#[test]
fn nor_does_one_that_was_acknowledged_without_its_payload() {
    let (_server, mut client) = with_dead_letters();
    let job = client.run("STREAM.DLQ REDRIVE dlq s g ALL TO a COUNT 50")["id"].clone();
    eventually("they are sent", || client.pending("s", "g") == 50);
    call!(client, "STREAM.JOB", "PAUSE", job);
    client.run("XTRIM s MAXLEN 0");
    let read = client.run("XREADGROUP GROUP g a STREAMS s 0");
    client.pipeline(
        read[0][1]
            .items()
            .iter()
            .map(|entry| format!("XACK s g {}", entry[0].text())),
    );
    call!(client, "STREAM.JOB", "RESUME", job);
    eventually("the job is done", || {
        call!(client, "STREAM.JOB", "INFO", job)["state"] == "done"
    });
    assert_eq!(client.run("XLEN dlq"), RECORDS as i64);
}

#[test]
fn a_worker_that_deletes_what_it_acknowledges_leaves_no_record_despite_claims_or_a_slow_exec() {
    let (server, mut client) = with_dead_letters();
    client.pipeline([
        "XTRIM s MAXLEN 0",
        "XADD s MAXLEN 400 * n new",
        "XGROUP SETID s g $",
    ]);
    let job = client.run("STREAM.DLQ REDRIVE dlq s g ALL COUNT 20")["id"].clone();
    eventually("they are sent", || {
        call!(client, "STREAM.JOB", "INFO", job)["affected"] == 20
    });
    let (read, mut worker) = (
        client.run("XREADGROUP GROUP g a STREAMS s >"),
        server.client(),
    );
    for (place, entry) in read[0][1].items().iter().enumerate() {
        let id = entry[0].text();
        worker.pipeline([
            PRODUCE,
            "XAUTOCLAIM s g a 600000 0",
            "XREADGROUP GROUP g b STREAMS s 0",
            "MULTI",
            &format!("XACK s g {id}"),
            &format!("XDEL s {id}"),
        ]);
        if place == 0 {
            (0..3).for_each(|_| let_ticks_pass(&mut client));
        }
        worker.run("EXEC");
    }
    eventually("the job is done", || {
        call!(client, "STREAM.JOB", "INFO", job)["state"] == "done"
    });
    assert_eq!(client.run("XLEN dlq"), RECORDS as i64 - 20);
}

#[test]
fn it_follows_the_readers_also_through_a_restart() {
    for finish in [
        &["XACK s g"][..],
        &["XACK s g", "XDEL s"],
        &["XACK s g", "XTRIM s MINID"],
    ] {
        let (mut server, mut client) = with_dead_letters();
        let job = client.run("STREAM.DLQ REDRIVE dlq s g ALL")["id"].clone();
        eventually("half of the cap is in use", || {
            call!(client, "STREAM.JOB", "INFO", job)["affected"] == 200
        });
        client.run("SAVE");
        server.restart();
        let (mut client, mut seen) = (server.client(), Vec::new());
        client.await_discovery();
        eventually("it has carried on", || {
            call!(client, "STREAM.JOB", "INFO", job)["waiting-for"] == "readers"
        });
        eventually("the job is done", || {
            seen.extend(consume(&mut client, ">", finish));
            call!(client, "STREAM.JOB", "INFO", job)["state"] == "done"
        });
        assert_eq!(
            (seen.len(), BTreeSet::from_iter(&seen).len()),
            (RECORDS, RECORDS)
        );
        assert_eq!(client.run("XLEN dlq"), 0);
    }
}

#[test]
fn it_need_not_wait_where_a_trim_would_save_the_message_again() {
    let (_server, mut client) = with_dead_letters();
    if client.is_at_least(7, 0) {
        client.run("STREAM.POLICY SET s g RETRY 3600000 DLQ dlq MAXDELIVERIES 5");
        assert_eq!(
            client.complete("STREAM.DLQ REDRIVE dlq s g ALL ONLY")["affected"],
            RECORDS as i64
        );
        assert_eq!(client.run("XLEN dlq"), 0);
        client.pipeline([PRODUCE; 400]);
        assert_eq!(
            client.run("STREAM.DLQ STATS dlq")["by-reason"]["trimmed"],
            RECORDS as i64
        );
    }
}
