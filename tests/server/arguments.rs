//! Bad input and awkward names for the delete and job commands.

use testkit::fixture::Group;
use testkit::{Server, call, cmd, fail};

use crate::support::checks::assert_mentions;
use crate::support::jobs::JobControl;
use crate::support::queue::{entries, queue, serving, serving_from};

/// A command without its `STREAM.`, the error's code, and what the error must name.
const REFUSED: &str = "\
SAFEDEL | ERR | arguments
SAFEDEL text | WRONGTYPE |
SAFEDEL text GROUP g | WRONGTYPE |
SAFEDEL text GROUP g CONSUMER c DRYRUN | WRONGTYPE |
SAFEDEL s NOW | ERR | NOW
SAFEDEL s GROUP | ERR | GROUP
SAFEDEL s GROUP g GROUP g | ERR | GROUP
SAFEDEL s wait WAIT | ERR | WAIT
SAFEDEL s CONSUMER alice | ERR | GROUP
SAFEDEL s GROUP g HANDOVER bob | ERR | CONSUMER
SAFEDEL s GROUP g CONSUMER bob HANDOVER bob | ERR | HANDOVER
SAFEDEL s GROUP g LAZYFREE | ERR | LAZYFREE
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
PURGE text g ALL | WRONGTYPE |
PURGE s g ALL ORPHANS | ERR | ORPHANS
PURGE s g IDLE 1 IDLE 1 | ERR | IDLE
PURGE s g IDLE soon | ERR | IDLE
PURGE s g MINDELIVERIES -2 | ERR | MINDELIVERIES
PURGE s g RANGE 1 | ERR | RANGE
PURGE s g RANGE 1-x + | ERR | 1-x
PURGE s g RANGE - 1-2-3 | ERR | 1-2-3
PURGE s g RANGE first + | ERR | first
PURGE s g RANGE 18446744073709551616 + | ERR | 18446744073709551616
TRIM text | WRONGTYPE |
TRIM s MAXLEN 0 | ERR | MAXLEN
JOB | ERR | arguments
JOB STOP 1 | ERR | STOP
JOB INFO | ERR |
JOB LIST all | ERR |
JOB WAIT 1 TIMEOUT -1 | ERR | TIMEOUT";

#[test]
fn a_refusal_has_the_right_code_names_the_cause_and_changes_nothing() {
    let (_server, mut client) = serving(&queue(20));
    client.run("SET text 1");
    let before = client.stream_full("s");
    for row in REFUSED.lines() {
        let parts: Vec<_> = row.split('|').map(str::trim).collect();
        let error = client.fail(format!("STREAM.{}", parts[0]));
        let code = error.split(' ').next();
        assert_eq!(code, Some(parts[1]), "{row}: {error}");
        assert_mentions(&error, &[parts[2]]);
    }
    assert_eq!(client.stream_full("s"), before);
    assert_eq!(client.run("DBSIZE"), 2);
    assert_eq!(client.stat("jobs_started"), 0);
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
