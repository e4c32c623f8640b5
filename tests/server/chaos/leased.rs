//! A second queue, in database 1, whose consumers have no claim loop. They crash, hang and fail at
//! random, and a `RETRY` rule is all that brings their messages back.

use rand::Rng;
use rand::rngs::SmallRng;
use testkit::{Client, Command, Server, cmd, eventually};

use super::census::{Census, Place};
use super::workload::PRODUCE;

const LEASE_MS: u64 = 40;
const MOST_DELIVERIES: u64 = 3;

/// Reads as ARGV[1], and for each entry draws a fate from the seed in ARGV[3], unless that is 0.
///
/// It notes each delivery in the transaction that makes it. So a failover that loses a delivery
/// count loses the note too, and the notes must obey the rule in any state that a server is in.
const CONSUME: &str = "
    local lease_ms, most = tonumber(ARGV[4]), tonumber(ARGV[5])
    local function finish(id, n)
        -- A late acknowledgement answers 0, and takes the dead letter back.
        local letters = redis.call('XLEN', 'dead')
        if redis.call('XACK', 'queue', 'work', id) == 1 or redis.call('XLEN', 'dead') < letters then
            redis.call('SETBIT', 'processed', n, 1)
        end
    end
    local function now_ms()
        local time = redis.call('TIME')
        return time[1] * 1000 + math.floor(time[2] / 1000)
    end
    local before = now_ms()
    local read = redis.call('XREADGROUP', 'GROUP', 'work', ARGV[1], 'COUNT', ARGV[2], 'STREAMS', 'queue', '>')
    local after, has_crashed = now_ms(), false
    math.randomseed(ARGV[3])
    for _, entry in ipairs(read and read[1][2] or {}) do
        local n, fate = entry[2][2], ARGV[3] == '0' and 0 or math.random(100)
        if after - (redis.call('HGET', 'delivered-ms', n) or 0) < lease_ms - 1 then
            redis.call('RPUSH', 'violations', n .. ' was delivered during a lease')
        end
        if redis.call('HINCRBY', 'deliveries', n, 1) > most then
            redis.call('RPUSH', 'violations', n .. ' was delivered too often')
        end
        redis.call('HSET', 'delivered-ms', n, before)
        has_crashed = has_crashed or fate > 95
        if not has_crashed and fate <= 60 then
            finish(entry[1], n)
        elseif not has_crashed and fate <= 70 then
            redis.call('RPUSH', 'hanging', entry[1], n)
        end
    end
    local woken = redis.call('LPOP', 'hanging', 2)
    if woken then finish(woken[1], woken[2]) end";

pub fn client(server: &Server) -> Client {
    let mut client = server.client();
    client.run("SELECT 1");
    client
}

/// On Redis 6.2 the rule must be refused, and the queue's consumers then never get an entry twice.
pub fn set_up(client: &mut Client) -> bool {
    client.pipeline([
        "XGROUP CREATE queue work $ MKSTREAM",
        "SET produced 0",
        "SETBIT processed 0 0",
    ]);
    let rules = format!(
        "RETRY {LEASE_MS} BACKOFF 5 20 DLQ dead MAXDELIVERIES {MOST_DELIVERIES} RATE 5000 MAXPENDING 500 TRIM"
    );
    let has_rule = client
        .ask(format!("STREAM.POLICY SET queue work {rules}"))
        .error()
        .is_none();
    assert_eq!(has_rule, client.is_at_least(7, 0));
    has_rule
}

fn consume(consumer: u32, count: u32, seed: u32) -> Command {
    cmd!(
        "EVAL",
        CONSUME,
        0,
        format!("c{consumer}"),
        count,
        seed,
        LEASE_MS,
        MOST_DELIVERIES
    )
}

/// Traffic for a few leases. It answers two connections with more in flight, one of them blocked.
pub fn run(server: &Server, random: &mut SmallRng) -> [Client; 2] {
    let (mut busy, mut hanging) = (client(server), client(server));
    let mut some_consumer = || {
        consume(
            random.random_range(0..4),
            random.random_range(1..60),
            random.random_range(1..1000),
        )
    };
    for _ in 0..8 {
        busy.pipeline([
            cmd!("EVAL", PRODUCE, 0, 40),
            some_consumer(),
            some_consumer(),
        ]);
        busy.run("XREAD BLOCK 10 STREAMS nothing $");
    }
    (0..4).for_each(|_| busy.send(some_consumer()));
    (0..4).for_each(|_| hanging.send("XREADGROUP GROUP work hung COUNT 5 BLOCK 0 STREAMS queue >"));
    [busy, hanging]
}

/// `Err` says how the rule or the law of [`Census`] is broken.
pub fn check(client: &mut Client) -> Result<Census, String> {
    match client.run("LRANGE violations 0 0").texts().pop() {
        Some(violation) => Err(violation),
        None => Census::take(client),
    }
}

/// One healthy consumer is enough for every message to end acknowledged or dead-lettered.
pub fn assert_everything_settles(client: &mut Client) {
    eventually("every message is settled", || {
        client.pipeline(vec![consume(0, 100, 0); 50]);
        let census = check(client).expect("the rule holds");
        census.count(Place::Pending) + census.count(Place::Undelivered) == 0
    });
    let came_back = client
        .run("HVALS deliveries")
        .texts()
        .iter()
        .filter(|count| *count != "1")
        .count();
    let dead_letters = client.run("XLEN dead").int();
    println!("{came_back} messages came back, {dead_letters} were dead-lettered");
    assert!(came_back > 0 && dead_letters > 0);
}

#[test]
fn the_checker_notices_an_early_delivery_and_one_too_many() {
    for (damage, complaint) in [
        ("HSET delivered-ms 0 99999999999999", "during a lease"),
        ("HSET deliveries 0 3", "too often"),
    ] {
        let server = Server::start();
        let mut client = client(&server);
        set_up(&mut client);
        client.pipeline([damage.into(), cmd!("EVAL", PRODUCE, 0, 1), consume(0, 1, 0)]);
        assert!(check(&mut client).unwrap_err().contains(complaint));
    }
}
