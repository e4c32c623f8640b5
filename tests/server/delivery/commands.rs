//! The rules' syntax, record and stored form.

use super::*;
use crate::support::checks::assert_refused;

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 1));
    read(&mut client, "a", 1);
    client.run("XGROUP CREATE s bare 0");
    assert_refused(
        &mut client,
        "POLICY SET s g RETRY 0 | ERR | RETRY | from 1 to 2592000000
        POLICY SET s g BACKOFF 1 2 | ERR | BACKOFF needs RETRY
        POLICY SET s g RETRY 5 BACKOFF 1 | ERR | BACKOFF is incomplete
        POLICY SET s g RETRY 5 BACKOFF 9 8 | ERR | max-ms | from 9
        POLICY SET s g RETRY 5 BACKLOG DROP | ERR | REPLAY or SKIP | DROP
        POLICY SET s g RETRY 5 SKIP | ERR | unknown option
        POLICY SET s g TRIM BACKLOG SKIP | ERR | BACKLOG needs RETRY
        POLICY SET s g MAXPENDING 0 | ERR | MAXPENDING
        POLICY SET s g DLQ d MAXDELIVERIES 1 | ERR | IDLE | RETRY
        POLICY SET s nobody RETRY 5 | NOGROUP | nobody
        POLICY PAUSE s bare | ERR | no policy
        RECEIVE s bare a | ERR | STREAM.POLICY SET s bare RETRY
        RECEIVE s nobody a | NOGROUP | nobody
        RECEIVE s g a COUNT 0 | ERR | COUNT
        RECEIVE s g safestream:parked | ERR | reserved
        NACK s bare a IDS 1 1 | ERR | STREAM.POLICY SET s bare RETRY
        NACK s g a FATAL IDS 1 1 | ERR | DLQ
        NACK s g a FATAL DELAY 1 IDS 1 1 | ERR | cannot be combined
        NACK s g a FATAL SILENT IDS 1 1 | ERR | cannot be combined
        NACK s g a DELAY 2592000001 IDS 1 1 | ERR | DELAY
        NACK s g a IDS 2 1 x | ERR | stream ID
        NACK s g a | ERR | IDS
        EXTEND s g a 1 x | ERR | stream ID
        EXTEND s nobody a 1 | NOGROUP | nobody
        GUARD.XREADGROUP GROUP g a STREAMS s | ERR | send XREADGROUP",
    );
}

#[test]
fn the_record_and_the_stored_form_have_every_rule() {
    let rules = "RETRY 30000 BACKOFF 1000 600000 DLQ dlq MAXDELIVERIES 5 MAXPENDING 1000";
    let (_server, mut client) = or_refused!(ruled(rules, 0));
    let record = client.run("STREAM.POLICY PAUSE s g DELIVERY");
    let added: Vec<_> = record.pairs()[15..]
        .iter()
        .map(|(name, value)| format!("{} {value:?}", name.text()))
        .collect();
    assert_eq!(
        added.join(", "),
        "retry-ms 30000, backoff-first-ms 1000, backoff-max-ms 600000, max-pending 1000, redelivered 0, \
         orphans-dropped 0, paused 1, template nil, trim-max-length nil, trim-max-age-ms nil, \
         trim-blocked-by nil, delivery-paused 1, backlog-until-ms nil, own-rate nil, throttle-count nil, throttle-ms nil, \
         gives-up-after-ms 165000, breaker-failures nil, breaker-cooldown-ms nil, breaker nil, disconnect-ms nil, \
         max-backlog nil, refused 0, recreate 0, order-by nil, hold nil, paused-by nil"
    );
    assert!(record["idle-ms"].is_nil());
    let key = client.state_keys("policy").remove(0);
    assert_eq!(
        call!(client, "HGETALL", key).texts().join(" "),
        "key s group g retry 30000 backoff-first 1000 backoff-max 600000 dlq dlq max-deliveries 5 orphans 0 \
         max-pending 1000 trim 0 paused 1 delivery-paused 1 version 2"
    );
    // An older release must refuse a paused policy, and can read it again once it is resumed.
    for (command, version) in [("SET s g TRIM", "2"), ("RESUME s g", "1")] {
        client.run(format!("STREAM.POLICY {command}"));
        assert_eq!(call!(client, "HGET", key, "version"), version);
    }
}

#[test]
fn a_policy_that_is_flushed_or_damaged_stops_applying() {
    for damage in ["FLUSHDB", "HSET $ max-pending none"] {
        let (_server, mut client) = or_refused!(ruled("MAXPENDING 1", 0));
        let key = client.state_keys("policy").remove(0);
        client.pipeline([
            &damage.replace('$', &key),
            "DEL s",
            "XGROUP CREATE s g 0 MKSTREAM",
        ]);
        add(&mut client, 1..=2);
        eventually(damage, || {
            read(&mut client, "a", 2);
            client.pending("s", "g") == 2
        });
    }
}
