//! `THROTTLE`. The window's own timing is tested beside the rule.

use super::*;
use crate::support::callers::blocked_on;
use crate::support::checks::let_ticks_pass;

const HOURLY: &str = "THROTTLE 5 3600000";
const NOTHING: [i64; 0] = [];

#[test]
fn new_entries_retries_and_noack_reads_share_one_allowance_but_a_reread_is_free() {
    let (_server, mut client) = or_refused!(ruled(&format!("{RETRY} {HOURLY}"), 10));
    assert_eq!(read(&mut client, "a", 2), [1, 2]);
    let unacknowledged = client.run("XREADGROUP GROUP g b NOACK COUNT 1 STREAMS s >");
    assert_eq!(delivered(&unacknowledged), [3]);
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g a STREAMS s 0")),
        [1, 2]
    );
    expire(&mut client, &[1]);
    assert_eq!(read(&mut client, "b", 10), [1, 4]);

    expire(&mut client, &[2]);
    assert_eq!(read(&mut client, "c", 10), NOTHING);
    assert!(
        client
            .run("XREADGROUP GROUP g c NOACK STREAMS s >")
            .is_nil()
    );
    assert!(client.run("STREAM.RECEIVE s g c").items().is_empty());
    assert_eq!(holder(&mut client, 2), ("a".into(), 2));
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g b STREAMS s 0")),
        [1, 4]
    );
}

#[test]
fn no_form_of_read_gets_more() {
    let (_server, mut client) = or_refused!(ruled(HOURLY, 0));
    let forms: [&[&str]; 4] = [
        &["XREADGROUP GROUP g a STREAMS s >"],
        &["XREADGROUP GROUP g a COUNT 4 STREAMS s s > >"],
        &[
            "MULTI",
            "XREADGROUP GROUP g a STREAMS s >",
            "XREADGROUP GROUP g a STREAMS s >",
            "EXEC",
        ],
        &["EVAL return(redis.call('XREADGROUP','GROUP','g','a','STREAMS',KEYS[1],'>')) 1 s"],
    ];
    for commands in forms {
        client.run("FLUSHALL");
        client.run("XGROUP CREATE s g 0 MKSTREAM");
        add(&mut client, 1..=10);
        set(&mut client, "s", HOURLY);
        commands.iter().for_each(|command| _ = client.run(command));
        assert_eq!(client.pending("s", "g"), 5, "{commands:?}");
    }
}

#[test]
fn a_throttled_stream_holds_up_no_other_stream_of_the_read() {
    let (_server, mut client) = or_refused!(ruled(HOURLY, 10));
    read(&mut client, "a", 5);
    client.pipeline(["XGROUP CREATE t g 0 MKSTREAM", "XADD t 7 n 7"]);
    let reply = client.run("XREADGROUP GROUP g a STREAMS s t > >");
    assert_eq!((reply.items().len(), delivered(&reply)), (1, vec![7]));
}

#[test]
fn blocked_readers_are_served_in_turn_as_the_window_moves_on() {
    let (server, mut client) = or_refused!(ruled("THROTTLE 2 100", 0));
    let wait = "XREADGROUP GROUP g a BLOCK 0 STREAMS s >";
    let mut readers: Vec<_> = (0..3).map(|_| blocked_on(&server, wait).0).collect();
    client.run("MULTI");
    add(&mut client, 1..=6);
    client.run("EXEC");
    let got: Vec<_> = (readers.iter_mut().map(|reader| delivered(&reader.read()))).collect();
    assert_eq!(got, [[1, 2], [3, 4], [5, 6]]);
}

#[test]
fn retries_and_new_entries_take_turns_when_the_allowance_is_one() {
    let (_server, mut client) = or_refused!(ruled("RETRY 1 THROTTLE 1 20", 3));
    eventually("the last new entry has had its turn", || {
        read(&mut client, "a", 10) == [3]
    });
    assert!(client.run(GET)["redelivered"].int() > 0);
}

#[test]
fn a_reader_that_waits_with_due_entries_causes_no_reads_and_wakes_when_the_rule_changes() {
    let (server, mut client) = or_refused!(ruled(&format!("{RETRY} {HOURLY}"), 10));
    read(&mut client, "a", 5);
    expire(&mut client, &[1]);
    let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP g b COUNT 1 BLOCK 0 STREAMS s >");
    let reads = |client: &mut Client| {
        client
            .info("commandstats")
            .part("cmdstat_xreadgroup", "calls")
    };
    let before = reads(&mut client);
    let_ticks_pass(&mut client);
    assert_eq!(reads(&mut client), before);
    set(&mut client, "s", RETRY);
    assert_eq!(delivered(&reader.read()), [1]);
}

#[test]
fn no_change_of_policy_gives_a_new_allowance_and_the_stricter_limit_decides() {
    let (_server, mut client) = or_refused!(ruled(&format!("{HOURLY} MAXPENDING 3"), 10));
    assert_eq!(read(&mut client, "a", 10), [1, 2, 3]);
    client.pipeline([
        "XACK s g 1 2 3",
        "STREAM.POLICY PAUSE s g DELIVERY",
        "STREAM.POLICY RESUME s g",
    ]);
    set(&mut client, "s", &format!("{RETRY} {HOURLY}"));
    assert_eq!(read(&mut client, "a", 10), [4, 5]);
    set(&mut client, "s", "THROTTLE 4 3600000");
    assert_eq!(read(&mut client, "a", 10), NOTHING);
    client.pipeline([
        "STREAM.TEMPLATE SET t s g THROTTLE 6 3600000",
        "STREAM.POLICY DEL s g",
    ]);
    assert_eq!(read(&mut client, "a", 10), [6]);
}

#[test]
fn the_doctor_blames_the_throttle_and_not_its_waiting_readers_but_only_while_it_is_closed() {
    let (server, mut client) = or_refused!(ruled(HOURLY, 0));
    let long_ago = client.run("TIME")[0].text().parse::<i64>().unwrap() * 1000 - 600_000;
    add(&mut client, long_ago..long_ago + 1500);
    read(&mut client, "a", 5);
    let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP g a COUNT 1 BLOCK 0 STREAMS s >");
    let is_abandoned = |client: &mut Client| {
        let findings = client.run("STREAM.PENDINGSTATS s g IDLE 1")["findings"].texts();
        findings.contains(&"abandoned-group".into())
    };
    let_ticks_pass(&mut client);
    assert!(!is_abandoned(&mut client));
    assert!(
        client
            .run("STREAM.DOCTOR s")
            .text()
            .contains("THROTTLE holds")
    );

    set(&mut client, "s", "THROTTLE 1000 3600000");
    reader.read();
    eventually("its silence counts", || is_abandoned(&mut client));
}

#[test]
fn under_a_template_each_group_has_its_own_allowance_which_outlasts_a_quiet_time() {
    let (_server, mut client) = or_refused!(ruled(HOURLY, 10));
    client.pipeline(["STREAM.POLICY DEL s g", "XGROUP CREATE s other 0"]);
    client.run(format!("STREAM.TEMPLATE SET t s * {HOURLY}"));
    assert_eq!(client.run("STREAM.TEMPLATE LIST")[0]["throttle-count"], 5);
    assert_eq!(read(&mut client, "a", 10), [1, 2, 3, 4, 5]);
    let other = client.run("XREADGROUP GROUP other a STREAMS s >");
    assert_eq!(delivered(&other), [1, 2, 3, 4, 5]);
    // Longer than a quiet group's state is otherwise kept.
    client.run("XREAD BLOCK 12500 STREAMS nothing $");
    assert_eq!(read(&mut client, "a", 10), NOTHING);
}

#[test]
fn it_is_stored_at_a_version_that_older_releases_leave_alone_and_holds_after_a_reload() {
    let (_server, mut client) = or_refused!(ruled(HOURLY, 10));
    let key = client.state_keys("policy").remove(0);
    let stored = call!(
        client,
        "HMGET",
        key,
        "throttle-count",
        "throttle-ms",
        "version"
    );
    assert_eq!(stored.texts(), ["5", "3600000", "4"]);
    client.run("DEBUG RELOAD");
    assert_eq!(read(&mut client, "a", 10), [1, 2, 3, 4, 5]);
    let record = client.run(GET);
    assert!(record["throttle-count"] == 5 && record["throttle-ms"] == 3_600_000);
}

#[test]
fn a_bad_value_is_named_and_changes_nothing() {
    let (_server, mut client) = or_refused!(ruled(HOURLY, 0));
    for (values, cause) in [
        ("0 1000", "THROTTLE n must be an integer from 1 to"),
        (
            "5 0",
            "THROTTLE per-ms must be an integer from 1 to 2592000000",
        ),
        ("5 1s", "THROTTLE per-ms must be"),
        ("5", "THROTTLE is incomplete; write THROTTLE n per-ms"),
    ] {
        let error = client.fail(format!("STREAM.POLICY SET s g THROTTLE {values}"));
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(client.run(GET)["throttle-count"], 5);
}
