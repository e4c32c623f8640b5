//! A queue in database 3 that is in an outage at every fault, with a full backlog and poison in it.

use std::collections::BTreeSet;

use rand::Rng;
use rand::rngs::SmallRng;
use testkit::{Client, Id, Reply, Server, call, cmd, eventually, eventually_some};

use crate::support::jobs::JobControl;

const MOST_BACKLOG: usize = 60;
const MOST_DELIVERIES: usize = 3;

pub fn client(server: &Server) -> Client {
    let mut client = server.client();
    client.run("SELECT 3");
    client
}

/// The group `watch` has a lease of an hour, so only `DISCONNECT` can bring its entries back.
pub fn set_up(client: &mut Client) {
    client.pipeline([
        "XGROUP CREATE queue work 0 MKSTREAM".into(),
        format!("STREAM.POLICY SET queue work RETRY 500 BREAKER 3 5 MAXBACKLOG {MOST_BACKLOG} DLQ dead MAXDELIVERIES {MOST_DELIVERIES} RATE 5000"),
        "STREAM.TEMPLATE SET watchers queue watch RETRY 3600000 DISCONNECT 0 RECREATE".into(),
    ]);
}

fn read(client: &mut Client, group: &str, consumer: &str, count: u64) -> Vec<Reply> {
    let reply = client.run(format!(
        "XREADGROUP GROUP {group} {consumer} COUNT {count} BLOCK 10 STREAMS queue >"
    ));
    match reply.is_nil() {
        true => Vec::new(),
        false => reply[0][1].items().to_vec(),
    }
}

fn add(client: &mut Client, kind: &str) -> bool {
    let reply = client.ask(cmd!("XADD", "queue", "*", "kind", kind));
    assert!(
        reply
            .error()
            .is_none_or(|error| error.starts_with("BACKLOGFULL")),
        "{reply:?}"
    );
    reply.error().is_none()
}

fn finish(client: &mut Client, id: &Reply) {
    client.atomically([cmd!("XACK", "queue", "work", id), cmd!("SADD", "done", id)]);
}

/// Answers how many entries it got.
fn work(client: &mut Client, is_down: bool, random: &mut SmallRng) -> usize {
    let entries = read(client, "work", "worker", random.random_range(1..9));
    for entry in &entries {
        match is_down || entry[1]["kind"] == "poison" {
            true => {
                _ = call!(
                    client,
                    "STREAM.NACK",
                    "queue",
                    "work",
                    "worker",
                    "IDS",
                    1,
                    &entry[0]
                )
            }
            false => finish(client, &entry[0]),
        }
    }
    entries.len()
}

fn fail_for_a_while(client: &mut Client, random: &mut SmallRng) {
    let mut failures = 0;
    eventually("probes keep coming", || {
        failures += work(client, true, random).min(1);
        failures > 4 * MOST_DELIVERIES
    });
    assert_ne!(
        client.run("STREAM.POLICY GET queue work")["breaker"],
        "closed"
    );
}

/// Ends the outage that the last fault fell in. Nobody tells the breaker.
pub fn recover(client: &mut Client, random: &mut SmallRng) {
    if check(client).expect("the rules hold") > 0 {
        assert_ne!(
            client.run("STREAM.POLICY GET queue work")["breaker"],
            "closed"
        );
        fail_for_a_while(client, random);
    }
    eventually("every message is settled", || {
        // Poison alone looks like an outage, until a good message comes.
        add(client, "good");
        while work(client, false, random) > 0
            && client.run("STREAM.POLICY GET queue work")["breaker"] == "closed"
        {}
        check(client).expect("the rules hold") == 0
    });
}

pub fn run(server: &Server, random: &mut SmallRng) {
    let mut client = client(server);
    recover(&mut client, random);
    finish_late(&mut client);
    while add(
        &mut client,
        if random.random_ratio(1, 10) {
            "poison"
        } else {
            "good"
        },
    ) {}
    assert_eq!(check(&mut client), Ok(MOST_BACKLOG));
    fail_for_a_while(&mut client, random);
    lose_a_group_and_a_worker(server);
}

fn finish_late(client: &mut Client) {
    add(client, "good");
    let id =
        eventually_some("it is delivered", || read(client, "work", "slow", 1).pop())[0].clone();
    call!(
        client,
        "XCLAIM",
        "queue",
        "work",
        "slow",
        0,
        &id,
        "RETRYCOUNT",
        MOST_DELIVERIES,
        "JUSTID"
    );
    eventually("it is dead-lettered", || {
        client.pending("queue", "work") == 0
    });
    finish(client, &id);
}

fn lose_a_group_and_a_worker(server: &Server) {
    let [mut slow, mut dying, mut heir] = [(); 3].map(|()| client(server));
    slow.run("XGROUP DESTROY queue watch");
    assert_eq!(
        read(&mut slow, "watch", "slow", 2),
        slow.run("XRANGE queue - + COUNT 2").items()
    );
    let in_hand = read(&mut dying, "watch", "dying", 3);
    slow.run("XGROUP SETID queue watch $");
    drop(dying);
    let mut inherited = Vec::new();
    eventually("the dead worker's entries come back", || {
        inherited.extend(read(&mut heir, "watch", "heir", 9));
        inherited.len() >= in_hand.len()
    });
    assert_eq!(inherited, in_hand);
}

/// The backlog, by native commands. `Err` says which promise is broken.
pub fn check(client: &mut Client) -> Result<usize, String> {
    let seen = client.atomically([
        "XRANGE queue - +",
        "XINFO GROUPS queue",
        "XPENDING queue work - + 1000",
        "SMEMBERS done",
        "XRANGE dead - +",
    ]);
    let work = seen[1].items().iter().find(|group| group["name"] == "work");
    let position = work.ok_or("the group is gone")?["last-delivered-id"].id();
    let ids = |place: usize, id_of: fn(&Reply) -> Id| {
        BTreeSet::from_iter(seen[place].items().iter().map(id_of))
    };
    let (pending, done) = (ids(2, |row| row[0].id()), ids(3, Reply::id));
    let dead = ids(4, |letter| letter[1]["dlq:source_id"].id());
    let mut backlog = 0;
    for entry in seen[0].items() {
        let id = entry[0].id();
        let places = [
            id > position,
            pending.contains(&id),
            done.contains(&id),
            dead.contains(&id),
        ];
        if places.iter().filter(|&&is_there| is_there).count() != 1 {
            return Err(format!("{id:?} is not in exactly one place: {places:?}"));
        }
        if dead.contains(&id) && entry[1]["kind"] != "poison" {
            return Err(format!("the good message {id:?} was dead-lettered"));
        }
        backlog += usize::from(places[0] || places[1]);
    }
    match backlog > MOST_BACKLOG {
        true => Err(format!("the backlog is {backlog}")),
        false => Ok(backlog),
    }
}

#[test]
fn the_checker_notices_a_good_dead_letter_a_finished_one_and_a_backlog_past_its_limit() {
    const LETTER: &str = "XADD dead * dlq:source_id 1-0";
    for (damage, complaint) in [
        (vec!["XACK queue work 1", LETTER], "was dead-lettered"),
        (
            vec!["XACK queue work 1", "SADD done 1-0", LETTER],
            "exactly one place",
        ),
        (
            vec!["XADD queue * kind good"; MOST_BACKLOG],
            "the backlog is 61",
        ),
    ] {
        let server = Server::builder().without_module().start();
        let mut client = client(&server);
        client.pipeline([
            "XADD queue 1 kind good",
            "XGROUP CREATE queue work 0",
            "XREADGROUP GROUP work c STREAMS queue >",
        ]);
        assert_eq!(check(&mut client), Ok(1));
        client.pipeline(damage);
        assert!(check(&mut client).unwrap_err().contains(complaint));
    }
}
