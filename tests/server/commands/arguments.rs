//! Bad input and awkward names.

use testkit::fixture::Group;
use testkit::{Server, call, cmd, fail};

use crate::support::checks::{assert_mentions, assert_refused};
use crate::support::jobs::JobControl;
use crate::support::queue::{entries, queue, serving, serving_from};

const BAD_DELETIONS_AND_JOBS: &str = "\
SAFEDEL | ERR | arguments
SAFEDEL text | WRONGTYPE
SAFEDEL text GROUP g | WRONGTYPE
SAFEDEL text GROUP g CONSUMER c DRYRUN | WRONGTYPE
SAFEDEL s NOW | ERR | NOW
SAFEDEL s GROUP | ERR | GROUP
SAFEDEL s GROUP g GROUP g | ERR | GROUP
SAFEDEL s wait WAIT | ERR | WAIT
SAFEDEL s CONSUMER alice | ERR | GROUP
SAFEDEL s GROUP g HANDOVER bob | ERR | CONSUMER
SAFEDEL s GROUP g CONSUMER bob HANDOVER bob | ERR | HANDOVER
SAFEDEL s GROUP g CONSUMER bob LAZYFREE | ERR | LAZYFREE
SAFEDEL s IFIDLE | ERR | IFIDLE
SAFEDEL s IFIDLE -1 | ERR | IFIDLE
SAFEDEL s IFIDLE 1.5 | ERR | IFIDLE
SAFEDEL s IFIDLE 9223372036854775808 | ERR | IFIDLE
SAFEDEL safestream:job:x | ERR | reserved
PURGE s | ERR | arguments
PURGE s g | ERR | ALL
PURGE s g WAIT | ERR | ALL
PURGE s none ALL | NOGROUP | none
PURGE none g ALL | NOGROUP | none
PURGE text g ALL | WRONGTYPE
PURGE s g ALL ORPHANS | ERR | ORPHANS
PURGE s g IDLE 1 IDLE 1 | ERR | IDLE
PURGE s g IDLE soon | ERR | IDLE
PURGE s g MINDELIVERIES -2 | ERR | MINDELIVERIES
PURGE s g RANGE 1 | ERR | RANGE
PURGE s g RANGE 1-x + | ERR | 1-x
PURGE s g RANGE - 1-2-3 | ERR | 1-2-3
PURGE s g RANGE first + | ERR | first
PURGE s g RANGE 18446744073709551616 + | ERR | 18446744073709551616
PURGE s g LAZYFREE | ERR | ALL
PURGE s g ORPHANS LAZYFREE | ERR | LAZYFREE | ORPHANS
PURGE s none ALL LAZYFREE | NOGROUP | none
REAP s g | ERR | IDLE | LAZYFREE
REAP s g IDLE 1 LAZYFREE | ERR | IDLE | LAZYFREE
REAP s g IDLE -1 | ERR | IDLE
REAP s none IDLE 1 | NOGROUP | none
REAP none g LAZYFREE | NOGROUP | none
REAP text g LAZYFREE | WRONGTYPE
REAP safestream:copy:x g LAZYFREE | ERR | reserved
TRIM text | WRONGTYPE
TRIM s MAXLEN -1 | ERR | MAXLEN
TRIM s MINID 0 | ERR | MINID
JOB | ERR | arguments
JOB STOP 1 | ERR | STOP
JOB INFO | ERR
JOB LIST all | ERR
JOB WAIT 1 TIMEOUT -1 | ERR | TIMEOUT";

#[test]
fn bad_input_to_a_deletion_or_a_job_is_named_and_changes_nothing() {
    let (_server, mut client) = serving(&queue(20));
    client.run("SET text 1");
    let before = client.stream_full("s");
    assert_refused(&mut client, BAD_DELETIONS_AND_JOBS);
    assert_eq!(client.stream_full("s"), before);
    assert_eq!(client.run("DBSIZE"), 2);
    assert_eq!(client.stat("jobs_started"), 0);
}

const BAD_RECOVERIES: &str = "\
DLQ ADD s dlq g why 1 2 1-x 3 | ERR | 1-x
DLQ ADD s dlq g why 1 + | ERR | +
DLQ ADD s dlq g why | ERR
DLQ ADD s dlq none why 1 | NOGROUP | none
DLQ ADD none dlq g why 1 | NOGROUP | none
DLQ ADD text dlq g why 1 | WRONGTYPE
DLQ SWEEP s dlq g MAXDELIVERIES 3 ORPHANS DRYRUN | ERR | IDLE
DLQ SWEEP s dlq g IDLE 3 ORPHANS DRYRUN | ERR | MAXDELIVERIES
DLQ SWEEP s dlq g MAXDELIVERIES 0 IDLE 0 | ERR | MAXDELIVERIES
DLQ SWEEP s dlq g MAXDELIVERIES 1 IDLE 0 RATE 0 | ERR | RATE
DLQ SWEEP s dlq none MAXDELIVERIES 1 IDLE 0 | NOGROUP | none
DLQ LIST text | WRONGTYPE
DLQ LIST dlq CURSOR soon | ERR | soon
DLQ LIST dlq COUNT 0 | ERR | COUNT
DLQ STATS text | WRONGTYPE
DLQ REDRIVE dlq s g FANOUT | ERR | ALL
DLQ REDRIVE dlq s g ALL REASON why FANOUT | ERR | REASON
DLQ REDRIVE dlq s g ALL TO bob FANOUT | ERR | FANOUT
DLQ REDRIVE dlq s g FANOUT IDS 2 1 | ERR | IDS
DLQ REDRIVE dlq s g IDS 2 1 1-x FANOUT | ERR | 1-x
DLQ REDRIVE dlq s none ALL FANOUT | NOGROUP | none
DLQ REDRIVE dlq none g ALL | NOGROUP | none
DLQ REDRIVE text s g ALL FANOUT | WRONGTYPE
DLQ REDRIVE s s g ALL FANOUT | ERR | itself
DLQ EMPTY dlq | ERR | EMPTY
RECLAIM s none carol 0 | NOGROUP | none
RECLAIM text g carol 0 | WRONGTYPE
RECLAIM s g carol -1 | ERR | min-idle-ms
RECLAIM s g carol 0 DLQ dlq | ERR | MAXDELIVERIES
RECLAIM s g carol 0 MAXDELIVERIES 3 | ERR | DLQ
RECLAIM s g carol 0 FROM a FROM b | ERR | FROM
RECLAIM s g carol 100 BACKOFF 99 | ERR | BACKOFF
RECLAIM s g carol 0 LOG text | WRONGTYPE
RECLAIM s g carol 0 LOG s | ERR | log
RECLAIM s g carol 0 DLQ dlq MAXDELIVERIES 3 LOG dlq | ERR | log
RECLAIM s g carol 0 DLQ dlq MAXDELIVERIES 3 LOG text | WRONGTYPE";

#[test]
fn bad_input_to_a_recovery_is_named_and_changes_nothing() {
    let (_server, mut client) = serving(&queue(10));
    client.pipeline(["SET text 1", "STREAM.DLQ ADD s dlq g why 9"]);
    assert_refused(&mut client, BAD_RECOVERIES);
}

const BAD_INSPECTIONS: &str = "\
PENDINGSTATS s none | NOGROUP | none
PENDINGSTATS none g | NOGROUP | none
PENDINGSTATS none | ERR | none
PENDINGSTATS text | WRONGTYPE
PENDINGSTATS s g IDLE -1 | ERR | IDLE
PENDINGSTATS s g EXACT EXACT | ERR | EXACT
PENDINGSTATS s g CONSUMERS many | ERR | CONSUMERS
PENDINGSCAN s none 0 | NOGROUP | none
PENDINGSCAN s none 0 RANGE 9 3 | NOGROUP | none
PENDINGSCAN text g 0 | WRONGTYPE
PENDINGSCAN s g next | ERR | next
PENDINGSCAN s g 0 COUNT 0 | ERR | COUNT
DOCTOR none | ERR | none
DOCTOR text | WRONGTYPE
DOCTOR s g | ERR
AUDIT TOP 0 | ERR | TOP
AUDIT MATCH | ERR | MATCH";

#[test]
fn bad_input_to_an_inspection_is_named_and_changes_nothing() {
    let (_server, mut client) = serving(&queue(20));
    client.run("SET text 1");
    assert_refused(&mut client, BAD_INSPECTIONS);
}

#[test]
fn keywords_take_any_case_and_options_any_order() {
    let (_server, mut client) = serving(&queue(20));
    let line = "Stream.SafeDel s wait handover bob ifidle 1 Consumer alice force group g";
    let ended = client.run(line);
    assert_eq!(ended["affected"], 10);
    assert_eq!(call!(client, "stream.job", "info", ended["id"]), ended);
}

#[test]
fn names_are_arbitrary_bytes_in_records_errors_the_log_and_stored_forms() {
    let names: [&[u8]; 6] = [b"a\0b", b"a\r\n+OK", b"%s%n%s", b"\xff\xfe", b"", b"WAIT"];
    let mut server = Server::start();
    for name in names {
        let mut client = server.client();
        let group = Group::new(name).last_delivered(Default::default());
        entries(8000).group(group).restore(&mut client, name);
        call!(
            client,
            "XREADGROUP",
            "GROUP",
            name,
            name,
            "STREAMS",
            name,
            ">"
        );
        let group = cmd!("STREAM.SAFEDEL", name, "GROUP", name);
        let consumer = cmd!(group, "CONSUMER", name);
        assert_mentions(&fail!(client, consumer, "IFIDLE", 600_000), &["IFIDLE"]);
        assert!(fail!(client, "STREAM.PURGE", "none", name, "ALL").starts_with("NOGROUP"));
        assert!(fail!(client, "STREAM.JOB", "INFO", name).starts_with("ERR"));
        assert_eq!(client.run("PING"), "PONG");

        let heir = [name, b"\0"].concat();
        let job = client.start_paused(cmd!(consumer, "HANDOVER", heir));
        client.run("SAVE");
        server.restart();
        let mut client = server.client();
        let ended = client.finish(&job);
        assert_eq!((ended["key"].bytes(), ended["group"].bytes()), (name, name));
        let purge = cmd!("STREAM.PURGE", name, name, "CONSUMER", heir);
        assert_eq!(client.complete(purge)["affected"], 8000);
        assert_eq!(client.complete(cmd!("STREAM.TRIM", name))["affected"], 8000);
        client.complete(group);
        client.complete(cmd!("STREAM.SAFEDEL", name));
        assert_eq!(client.run("DBSIZE"), 0);
    }
    let log = server.log();
    assert_mentions(&log, &["%s%n%s"]);
    assert!(!log.contains("\n+OK") && !log.contains(['\0', '\u{fffd}']));
}

#[test]
fn a_server_that_lacks_a_needed_command_refuses_before_any_change() {
    let (_server, mut client) = serving_from(
        Server::builder().config("rename-command XACK \"\""),
        &queue(2000),
    );
    let before = client.stream_full("s");
    for rest in ["SAFEDEL s", "SAFEDEL s GROUP g", "PURGE s g ALL"] {
        assert_mentions(&client.fail(format!("STREAM.{rest}")), &["XACK"]);
    }
    assert_eq!(client.stream_full("s"), before);
}
