//! A third queue, in database 2, with all that has cost messages in practice: a producer with `MAXLEN`, workers
//! that take many messages at once and die, workers that delete their consumer, and redrives.
//!
//! A message may be in several places here, since a record outlives its redrive. It must never be in none.

use crate::support::jobs::JobControl;
use std::collections::BTreeSet;

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use testkit::{Client, Reply, Server, call, cmd, step_by_step};

/// A long backoff, so that the cap overtakes many failed messages.
pub const RULES: &str = "MAXDELIVERIES 3 RATE 5000 RETRY 40 BACKOFF 30 3000";

/// Nothing can save a message that the cap takes unread, so it holds back while many are.
const PRODUCE: &str = "
    local position = redis.call('XINFO', 'GROUPS', 'capped')[1][8]
    if #redis.call('XRANGE', 'capped', '(' .. position, '+', 'COUNT', 110) == 110 then return end
    for _ = 1, 40 do
        redis.call('XADD', 'capped', 'MAXLEN', ARGV[1], 150, '*', 'n', redis.call('INCR', 'produced') - 1)
    end";

pub fn client(server: &Server) -> Client {
    let mut client = server.client();
    client.run("SELECT 2");
    client
}

pub fn set_up(client: &mut Client) {
    client.pipeline([
        "XGROUP CREATE capped work $ MKSTREAM",
        "SET produced 0",
        "SETBIT processed 0 0",
    ]);
    client.run(format!("STREAM.POLICY SET capped work DLQ dead {RULES}"));
}

/// The IDs and the message numbers of a read.
pub fn entries(read: &Reply) -> Vec<(Reply, usize)> {
    let entries: &[Reply] = if read.is_nil() {
        &[]
    } else {
        read[0][1].items()
    };
    let number = |entry: &Reply| entry[1]["n"].text().parse().expect("a number");
    entries
        .iter()
        .map(|entry| (entry[0].clone(), number(entry)))
        .collect()
}

fn finish(worker: &mut Client, entries: &[(Reply, usize)]) {
    let steps = entries.iter().flat_map(|(id, n)| {
        [
            cmd!("XACK", "capped", "work", id),
            cmd!("SETBIT", "processed", *n, 1),
        ]
    });
    worker.atomically(steps);
}

/// The lives of a few workers. It leaves a redrive running.
pub fn run(server: &Server, random: &mut SmallRng) {
    let mut producer = client(server);
    for _ in 0..12 {
        call!(
            producer,
            "EVAL",
            PRODUCE,
            0,
            ["=", "~"].choose(random).expect("one")
        );
        let (mut worker, name) = (client(server), format!("w{}", random.random_range(0..3)));
        let read =
            |from: &str| format!("XREADGROUP GROUP work {name} COUNT 25 STREAMS capped {from}");
        let reads = [
            if random.random_bool(0.3) { "0" } else { ">" },
            ">",
            ">",
            ">",
        ]
        .map(read);
        let mut held: Vec<_> = worker.pipeline(reads).iter().flat_map(entries).collect();
        held.retain(|_| random.random_bool(0.8));
        match random.random_range(0..4) {
            0 => {}
            1 => _ = call!(worker, "XGROUP", "DELCONSUMER", "capped", "work", name),
            _ => finish(&mut worker, &held),
        }
    }
    let form = ["", "ONLY", "TO w0", "FANOUT"].choose(random).expect("one");
    // Refused while another is under way.
    producer.ask(format!(
        "STREAM.DLQ REDRIVE dead capped work ALL {form} COUNT 200"
    ));
}

/// The messages that can still be delivered, and those in the dead-letter queue. Every one has its payload.
pub fn kept(client: &mut Client, key: &str, dead: &str) -> Result<[BTreeSet<usize>; 2], String> {
    let replies = client.atomically([
        format!("XRANGE {key} - +"),
        format!("XINFO GROUPS {key}"),
        format!("XPENDING {key} work - + 100000000"),
        format!("XRANGE {dead} - +"),
    ]);
    kept_in(replies.items())
}

fn kept_in(replies: &[Reply]) -> Result<[BTreeSet<usize>; 2], String> {
    let position = replies[1][0]["last-delivered-id"].id();
    let pending: BTreeSet<_> = replies[2].items().iter().map(|row| row[0].id()).collect();
    let is_owed = |entry: &&Reply| entry[0].id() > position || pending.contains(&entry[0].id());
    let number = |entry: &Reply| {
        let text = entry[1]
            .get("n")
            .ok_or(format!("{entry:?} has no payload"))?
            .text();
        Ok::<usize, String>(text.parse().expect("a number"))
    };
    Ok([
        replies[0]
            .items()
            .iter()
            .filter(is_owed)
            .map(number)
            .collect::<Result<_, _>>()?,
        replies[3]
            .items()
            .iter()
            .map(number)
            .collect::<Result<_, _>>()?,
    ])
}

/// Answers how many messages can still be delivered. `Err` names one that is lost.
pub fn check(client: &mut Client) -> Result<usize, String> {
    let replies = client.atomically([
        "XRANGE capped - +",
        "XINFO GROUPS capped",
        "XPENDING capped work - + 100000000",
        "XRANGE dead - +",
        "MGET produced processed",
    ]);
    let ([owed, dead], bits) = (kept_in(replies.items())?, replies[4][1].bytes());
    let is_processed = |n: usize| bits.get(n / 8).is_some_and(|byte| byte << (n % 8) >= 0x80);
    let produced = replies[4][0].text().parse().expect("a number");
    match (0..produced).find(|n| !is_processed(*n) && !owed.contains(n) && !dead.contains(n)) {
        Some(lost) => Err(format!("message {lost} is lost")),
        None => Ok(owed.len()),
    }
}

pub fn assert_everything_settles(client: &mut Client) {
    let trimmed = client.run("STREAM.DLQ STATS dead")["by-reason"]
        .get("trimmed")
        .map(Reply::int);
    step_by_step((Vec::new(), 0), || {
        let reads = client.pipeline(["XREADGROUP GROUP work last STREAMS capped >"; 20]);
        finish(client, &Vec::from_iter(reads.iter().flat_map(entries)));
        let jobs = client.state_keys("job");
        let examined = jobs
            .iter()
            .map(|job| call!(client, "HGET", job, "examined"));
        (
            Vec::from_iter(examined),
            check(client).expect("no message is lost"),
        )
    });
    println!("{trimmed:?} in the queue were saved from a trim");
    assert!(trimmed > Some(0));
}

#[test]
fn the_checker_notices_a_trimmed_message_and_an_empty_record() {
    for (damage, complaint) in [
        ("XTRIM capped MAXLEN 39", "0 is lost"),
        ("XADD dead * dlq:payload lost", "no payload"),
    ] {
        let server = Server::builder().without_module().start();
        let mut client = client(&server);
        client.pipeline([
            "XGROUP CREATE capped work $ MKSTREAM",
            "SETBIT processed 0 0",
        ]);
        call!(client, "EVAL", PRODUCE, 0, "=");
        client.run("XREADGROUP GROUP work w STREAMS capped >");
        assert_eq!(check(&mut client), Ok(40));
        client.run(damage);
        assert!(check(&mut client).unwrap_err().contains(complaint));
    }
}
