//! Producers, consumers and an operator. None of their commands may drop a message.

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use testkit::{Client, Command, Reply, call, cmd};

use crate::support::cases::cases;

/// It holds back while the backlog is large, so that a long run does not get slower and slower.
/// An ID ends in [`super::census::ORIGINAL`] plus the number of its message.
pub const PRODUCE: &str = "
    if redis.call('XLEN', 'queue') + redis.call('XLEN', 'dead') > 10000 then return end
    local info, time, last = redis.call('XINFO', 'STREAM', 'queue'), redis.call('TIME'), 0
    for place = 1, #info, 2 do
        if info[place] == 'last-generated-id' then last = tonumber(string.match(info[place + 1], '%d+')) end
    end
    local ms = math.max(last + 1, time[1] * 1000 + math.floor(time[2] / 1000))
    for _ = 1, ARGV[1] do
        local n = redis.call('INCR', 'produced') - 1
        redis.call('XADD', 'queue', string.format('%d-%d', ms, n + 1e9), 'n', n)
    end";

/// Reads as ARGV[1], and processes all but every ARGV[3]th entry.
const CONSUME: &str = "
    local read = redis.call('XREADGROUP', 'GROUP', 'work', ARGV[1], 'COUNT', ARGV[2], 'STREAMS', 'queue', '>')
    for index, entry in ipairs(read and read[1][2] or {}) do
        if index % ARGV[3] ~= 0 then
            redis.call('XACK', 'queue', 'work', entry[1])
            if tonumber(string.match(entry[1], '%d+$')) ~= entry[2][2] + 1e9 then
                redis.call('SETBIT', 'processed-copies', entry[2][2], 1)
            elseif redis.call('SETBIT', 'processed', entry[2][2], 1) == 1 then
                redis.call('SET', 'processed-twice', entry[2][2])
            end
        end
    end";

/// Rebuilds the queue, unless too much is pending.
const REBUILD: &str = "redis.pcall('STREAM.REAP', 'queue', 'work', 'LAZYFREE')";

const OPERATIONS: [&str; 8] = [
    "XAUTOCLAIM queue work c0 0 0 COUNT 300",
    "STREAM.RECLAIM queue work c1 0 COUNT 200 DLQ dead MAXDELIVERIES 2",
    "STREAM.DLQ SWEEP queue dead work MAXDELIVERIES 1 IDLE 0",
    "STREAM.DLQ SWEEP queue dead work MAXDELIVERIES 1 IDLE 5 RATE 2000",
    "STREAM.DLQ REDRIVE dead queue work ALL",
    "STREAM.DLQ REDRIVE dead queue work REASON max-deliveries RATE 2000",
    "STREAM.SAFEDEL queue GROUP work CONSUMER c2 HANDOVER c3",
    "STREAM.TRIM queue",
];

pub fn set_up(client: &mut Client) {
    client.pipeline([
        "XGROUP CREATE queue work $ MKSTREAM",
        "SET produced 0",
        "SETBIT processed 0 0",
        "STREAM.POLICY SET queue work DLQ dead MAXDELIVERIES 2 IDLE 20 RATE 5000 REAP 50 TRIM",
    ]);
}

/// A burst of traffic and operations. Not waiting for their replies leaves them in flight.
pub fn burst(random: &mut SmallRng) -> Vec<Command> {
    let mut commands = Vec::new();
    for _ in 0..2 {
        commands.push(cmd!("EVAL", PRODUCE, 0, random.random_range(1..300)));
        let consumer = format!("c{}", random.random_range(0..4));
        let (count, failing) = (random.random_range(1..1200), random.random_range(1..4));
        commands.push(cmd!("EVAL", CONSUME, 0, consumer, count, failing));
        commands.push(OPERATIONS.choose(random).expect("an operation").into());
    }
    commands.insert(
        random.random_range(0..=commands.len()),
        cmd!("EVAL", REBUILD, 0),
    );
    commands
}

/// Only a second redrive may be refused, while the first keeps records that it has sent.
#[track_caller]
pub fn assert_accepted(reply: &Reply) {
    let is_expected = |error: &str| error.contains("is working on the same entries");
    assert!(reply.error().is_none_or(is_expected), "{reply:?}");
}

/// Processes all that is unread.
pub fn catch_up(client: &mut Client) {
    call!(client, "EVAL", CONSUME, 0, "c0", 100_000, 1_000_000);
}

/// Dead-letters a few entries by ID, starts a job on a stream beside the queue, and may cancel one.
pub fn operate(client: &mut Client, random: &mut SmallRng) {
    for row in client.run("XPENDING queue work - + 3").items() {
        call!(
            client,
            "STREAM.DLQ",
            "ADD",
            "queue",
            "dead",
            "work",
            "by-hand",
            row[0]
        );
    }
    let cases = cases("side-");
    let case = cases.choose(random).expect("a case");
    case.prepare(client);
    client.run(case.command());

    let (jobs, choice) = (client.run("STREAM.JOB LIST"), random.random_range(0..12));
    if let Some(job) = jobs.items().get(choice) {
        // Refused if it has ended.
        client.ask(cmd!("STREAM.JOB", "CANCEL", job["id"]));
    }
}
