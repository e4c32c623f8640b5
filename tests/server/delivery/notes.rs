//! Generated contents for the hash that keeps what `STREAM.NACK` said. `SEED` and `ROUNDS` choose the run.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::support::env::number_from_env;
use crate::support::letters::contents;

const ENTRIES: i64 = 100;
const FAR_AHEAD: [&str; 4] = [
    "99999999999999",
    "9223372036854775807",
    "9223372036854775808",
    "18446744073709551615",
];
const PAST_OR_NO_TIME: [&str; 6] = ["", "0", "-1", "1e99", "9 9", "18446744073709551616"];

/// Too short to be a time in the future.
fn noise(random: &mut SmallRng) -> Vec<u8> {
    let length = random.random_range(1..9);
    let mut byte = || match random.random() {
        true => random.random(),
        false => *b"09-:\r\n\0".choose(random).unwrap(),
    };
    (0..length).map(|_| byte()).collect()
}

/// Answers the entries that are now due, and each entry's reason.
fn garble(client: &mut Client, random: &mut SmallRng) -> (Vec<i64>, Vec<Vec<u8>>) {
    let notes = client.state_keys("notes").remove(0);
    let (mut due, mut reasons) = (Vec::new(), Vec::new());
    for number in 1..=ENTRIES {
        let is_due = random.random();
        let time = match (is_due, random.random()) {
            (false, _) => FAR_AHEAD.choose(random).unwrap().as_bytes().to_vec(),
            (true, true) => PAST_OR_NO_TIME.choose(random).unwrap().as_bytes().to_vec(),
            (true, false) => noise(random),
        };
        let reason = noise(random);
        client.pipeline([
            cmd!("HSET", notes, format!("{number}-0"), time),
            cmd!("HSET", notes, format!("{number}-0:reason"), reason),
            cmd!("HSET", notes, format!("{number}-0:owner"), noise(random)),
            // A stray field must not replace an entry's time: noise can spell `9-0`.
            cmd!("HSETNX", notes, noise(random), noise(random)),
        ]);
        due.extend(is_due.then_some(number));
        reasons.push(reason);
    }
    (due, reasons)
}

fn check_garbled_notes(mut server: Server, mut client: Client, random: &mut SmallRng) {
    let all = Vec::from_iter(1..=ENTRIES);
    read(&mut client, "a", ENTRIES);
    let nack = cmd!("STREAM.NACK", "s", "g", "a", "DELAY", HOUR_MS);
    client.run(nack.arg("IDS").arg(ENTRIES).arg(&all));
    let (due, reasons) = garble(&mut client, random);
    client.run("SAVE");
    server.restart();

    let (mut client, mut again) = (server.client(), Vec::new());
    eventually("the due entries are delivered", || {
        again.extend(read(&mut client, "b", ENTRIES));
        again.len() >= due.len()
    });
    again.sort_unstable();
    assert_eq!(again, due);
    client.pipeline(["STREAM.PENDINGSTATS s g", "STREAM.DOCTOR s", GET]);

    call!(client, "XCLAIM", "s", "g", "b", 0, all, "JUSTID");
    let give_up = cmd!("STREAM.NACK", "s", "g", "b", "FATAL");
    client.run(give_up.arg("IDS").arg(ENTRIES).arg(&all));
    eventually("all are dead-lettered", || client.pending("s", "g") == 0);
    let letters = contents(&mut client, "dlq");
    assert_eq!(letters.len(), reasons.len());
    for letter in letters {
        let number = letter["dlq:source_id"].id().ms as usize;
        assert_eq!(letter["dlq:reason"].bytes(), reasons[number - 1]);
    }
}

#[test]
fn garbled_notes_hold_back_only_entries_whose_time_is_ahead() {
    let mut random = SmallRng::seed_from_u64(number_from_env("SEED", 1));
    let rules = format!("{RETRY} DLQ dlq MAXDELIVERIES 5");
    for _ in 0..number_from_env("ROUNDS", 2) {
        let (server, client) = or_refused!(ruled(&rules, ENTRIES));
        check_garbled_notes(server, client, &mut random);
    }
}
