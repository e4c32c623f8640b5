//! Due messages that cannot be added yet.

use super::*;

#[test]
fn they_wait_with_a_finding_and_are_added_when_the_cause_has_gone() {
    for (cause, remedy, word) in [
        ("SET s text", "DEL s", "wrong-type"),
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "memory"),
    ] {
        let (server, mut client) = start();
        schedule_at(&mut client, "s", now_ms() + 1000, 1..=3);
        client.run(cause);
        server.wait_for_log(&format!("schedule-waiting db=0 key=s for={word}"));
        for doctor in ["STREAM.DOCTOR s", "STREAM.DOCTOR"] {
            assert_mentions(
                &client.run(doctor).text(),
                &["[schedule-waiting]", "STREAM.SCHEDULED s"],
            );
        }
        assert_eq!(client.stat("schedules_waiting"), 1);
        client.run(remedy);
        assert_eq!(await_all(&mut client, "s"), [1, 2, 3]);
        assert_eq!(client.stat("schedules_waiting"), 0);
    }
}

#[test]
fn they_fill_a_backlog_and_no_more() {
    let (_server, mut client) = start();
    if !client.is_at_least(7, 0) {
        return;
    }
    client.pipeline([
        "XGROUP CREATE s g 0 MKSTREAM",
        "STREAM.POLICY SET s g MAXBACKLOG 3",
    ]);
    schedule_at(&mut client, "s", now_ms(), 1..=5);
    eventually("it is a finding", || {
        client.run("STREAM.PENDINGSTATS s g")["findings"]
            .texts()
            .contains(&"schedule-waiting".into())
    });
    assert_eq!(client.run("XLEN s"), 3);
    assert!(client.fail("XADD s * n 0").starts_with("BACKLOGFULL"));
    client.run("XREADGROUP GROUP g a NOACK STREAMS s >");
    assert_eq!(await_all(&mut client, "s"), [1, 2, 3, 4, 5]);
}

#[test]
fn they_make_the_group_that_bounds_a_new_stream() {
    let (server, mut client) = start();
    if client.is_at_least(7, 0) {
        client.run("STREAM.TEMPLATE SET t s g MAXBACKLOG 3 RECREATE");
        schedule_at(&mut client, "s", now_ms(), 1..=9);
        server.wait_for_log("for=backlog");
        assert_eq!(client.run("XLEN s"), 3);
    }
}

#[test]
fn nothing_is_written_during_a_pause() {
    let (_server, mut client) = start();
    client.atomically([
        "STREAM.SCHEDULE s DELAY 0 FIELDS n 1",
        "CLIENT PAUSE 60000 WRITE",
    ]);
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(client.run("EXISTS s"), 0);
    client.run("CLIENT UNPAUSE");
    assert_eq!(await_all(&mut client, "s"), [1]);
}
