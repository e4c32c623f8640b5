//! A queue in database 4 that gets scheduled messages, and has `ORDERBY` where the server can.
//!
//! Workers log each start and each finish in the transaction that makes it, so the log is as durable as the queue.

use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;
use rand::rngs::SmallRng;
use testkit::{Client, Id, Reply, Server, call, cmd, eventually, now_ms};

use crate::support::jobs::JobControl;

const ACCOUNTS: u32 = 7;
const READ: &str = "local got = redis.call('XREADGROUP', 'GROUP', 'work', 'worker', 'COUNT', ARGV[1], 'STREAMS', 'queue', '>')
    local ids = {}
    for _, entry in ipairs(got and got[1] and got[1][2] or {}) do
        redis.call('RPUSH', 'log', 'start ' .. entry[1])
        ids[#ids + 1] = entry[1]
    end
    return ids";

pub fn client(server: &Server) -> Client {
    let mut client = server.client();
    client.run("SELECT 4");
    client
}

pub fn set_up(client: &mut Client) {
    client.run("XGROUP CREATE queue work 0 MKSTREAM");
    if client.is_at_least(7, 0) {
        client.run("STREAM.POLICY SET queue work RETRY 300 BACKOFF 1 20 ORDERBY account HOLD 40");
    }
}

fn work(client: &mut Client, random: &mut SmallRng, may_fail: bool) {
    if !client.is_at_least(7, 0) {
        return;
    }
    for id in call!(client, "EVAL", READ, 0, random.random_range(1..9)).items() {
        match random.random_range(0..20) {
            0 if may_fail => {}
            1..4 if may_fail => {
                _ = call!(
                    client,
                    "STREAM.NACK",
                    "queue",
                    "work",
                    "worker",
                    "IDS",
                    1,
                    id
                )
            }
            _ => {
                _ = client.atomically([
                    cmd!("XACK", "queue", "work", id),
                    cmd!("RPUSH", "log", format!("finish {}", id.text())),
                ])
            }
        }
    }
}

/// Leaves messages that fall due during the next fault, and entries in every state.
pub fn run(server: &Server, random: &mut SmallRng) {
    let mut client = client(server);
    for _ in 0..60 {
        let (number, due_ms) = (
            client.run("SCARD promised").int(),
            now_ms() + random.random_range(0..900),
        );
        let fields = cmd!(
            "account",
            random.random_range(0..ACCOUNTS),
            "n",
            number,
            "due",
            due_ms
        );
        client.atomically([
            cmd!("STREAM.SCHEDULE", "queue", "AT", due_ms, "FIELDS", fields),
            cmd!("SADD", "promised", number),
        ]);
        work(&mut client, random, true);
    }
}

pub fn assert_everything_settles(client: &mut Client, random: &mut SmallRng) {
    eventually("every message is added", || {
        client.run("XLEN queue") == client.run("SCARD promised")
    });
    if client.is_at_least(7, 0) {
        eventually("every message is finished", || {
            (0..50).for_each(|_| work(client, random, false));
            check(client).expect("the order holds") == 0
        });
    }
}

/// How many messages are unfinished. `Err` says which promise is broken.
pub fn check(client: &mut Client) -> Result<usize, String> {
    let seen = client.atomically([
        "XRANGE queue - +",
        "STREAM.SCHEDULED queue COUNT 10000",
        "SMEMBERS promised",
        "LRANGE log 0 -1",
    ]);
    let added = seen[0].items().iter().map(|entry| &entry[1]);
    let mut numbers = Vec::from_iter(
        added
            .chain(seen[1][1].items().iter().map(|row| &row[2]))
            .map(|fields| fields["n"].text()),
    );
    numbers.sort();
    if !numbers.iter().eq(&BTreeSet::from_iter(seen[2].texts())) {
        return Err("some message is not in exactly one place".into());
    }
    let (mut lines, mut accounts) = (BTreeMap::<String, BTreeSet<Id>>::new(), BTreeMap::new());
    for entry in seen[0].items() {
        let (id, account) = (entry[0].id(), entry[1]["account"].text());
        if id.ms < entry[1]["due"].text().parse().unwrap() {
            return Err(format!("{id:?} was added early"));
        }
        lines.entry(account.clone()).or_default().insert(id);
        accounts.insert(entry[0].text(), (id, account));
    }
    for step in seen[3].items().iter().map(Reply::text) {
        let (verb, id) = step.split_once(' ').unwrap();
        let (id, account) = &accounts[id];
        let line = lines.get_mut(account).unwrap();
        if line.first() != Some(id) {
            return Err(format!("{step} was out of turn, before {:?}", line.first()));
        }
        if verb == "finish" {
            line.remove(id);
        }
    }
    Ok(lines.values().map(BTreeSet::len).sum())
}

#[test]
fn the_checker_notices_an_overtaking_a_repeat_a_loss_and_an_early_message() {
    for (damage, complaint) in [
        (cmd!("RPUSH", "log", "start 3-0"), "out of turn"),
        (cmd!("RPUSH", "log", "start 1-0"), "out of turn"),
        (
            "XADD queue 4 account a n 3 due 0".into(),
            "exactly one place",
        ),
        ("SADD promised 4".into(), "exactly one place"),
        (
            cmd!(
                "EVAL",
                "redis.call('SADD', 'promised', 4) redis.call('XADD', 'queue', 4, 'account', 'a', 'n', 4, 'due', 5)",
                0
            ),
            "early",
        ),
    ] {
        let server = Server::start();
        let mut client = server.client();
        client.pipeline([1, 2, 3].map(|n| format!("XADD queue {n} account a n {n} due {n}")));
        client.pipeline([
            "SADD promised 1 2 3".into(),
            cmd!("RPUSH", "log", "start 1-0", "finish 1-0", "start 2-0"),
        ]);
        assert_eq!(check(&mut client), Ok(2));
        client.run(damage);
        assert!(check(&mut client).unwrap_err().contains(complaint));
    }
}
