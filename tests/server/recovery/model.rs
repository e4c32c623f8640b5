//! Random work on two groups, checked after every step by native commands alone.
//!
//! Two checks are independent of each other and of the module: [`Model`] foretells the exact
//! state, and [`Ledger`] knows only what the clients did and demands that no message is lost.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use testkit::{Client, Id, Reply, Server, Snapshot, call};

use crate::support::jobs::JobControl;
use crate::support::letters::{contents, payload};
use crate::support::paging::pages;
use crate::support::queue::HOUR_MS;

const GROUPS: [&str; 2] = ["a", "b"];
const CONSUMERS: [&str; 3] = ["alice", "bob", "carol"];
const STEPS: usize = 400;

/// The value of an entry's one field; a redriven copy has the same.
type Message = String;

#[derive(Clone, Copy, Debug)]
struct Held {
    owner: &'static str,
    deliveries: i64,
    is_idle: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Letter {
    group: usize,
    id: Id,
    message: Option<Message>,
}

#[derive(Default)]
struct Model {
    entries: BTreeMap<Id, Message>,
    positions: [Id; 2],
    pending: [BTreeMap<Id, Held>; 2],
    letters: Vec<Letter>,
}

impl Model {
    fn bury(&mut self, group: usize, id: Id) {
        if self.pending[group].remove(&id).is_some() {
            let message = self.entries.get(&id).cloned();
            self.letters.push(Letter { group, id, message });
        }
    }

    fn hold(&mut self, group: usize, id: Id, owner: &'static str, deliveries: i64) {
        let held = Held {
            owner,
            deliveries,
            is_idle: false,
        };
        self.pending[group].insert(id, held);
    }

    fn assert_matches(&self, stream: &Snapshot, letters: &[Letter]) {
        assert_eq!(messages(stream), self.entries);
        assert_eq!(letters, self.letters);
        for (group, found) in stream.groups.iter().enumerate() {
            assert_eq!(found.last_delivered, self.positions[group]);
            let found =
                (found.pending.iter()).map(|row| (row.id, row.owner.text(), row.deliveries));
            let expected = (self.pending[group].iter())
                .map(|(&id, held)| (id, held.owner.to_owned(), held.deliveries));
            assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
        }
    }
}

#[derive(Default)]
struct Ledger {
    /// Every ID that the stream has ever had.
    sent: BTreeMap<Id, Message>,
    /// Acknowledged by a worker, purged, or trimmed before the group read it.
    settled: [BTreeSet<Message>; 2],
}

impl Ledger {
    fn settle(&mut self, group: usize, id: Id) {
        self.settled[group].insert(self.sent[&id].clone());
    }

    fn lost(&self, stream: &Snapshot, letters: &[Letter], group: usize) -> Vec<&Message> {
        let state = &stream.groups[group];
        let pending = state.pending.iter().map(|row| row.id);
        let entries = stream.entries.iter().map(|(id, _)| *id);
        let undelivered = entries.filter(|id| *id > state.last_delivered);
        let own_letters = letters.iter().filter(|letter| letter.group == group);
        let ids = (pending.chain(undelivered)).chain(own_letters.map(|letter| letter.id));
        let mut known: BTreeSet<_> = ids.map(|id| &self.sent[&id]).collect();
        known.extend(&self.settled[group]);
        let all = self.sent.values();
        all.filter(|message| !known.contains(message)).collect()
    }
}

fn messages(stream: &Snapshot) -> BTreeMap<Id, Message> {
    let entries = stream.entries.iter();
    entries
        .map(|(id, fields)| (*id, fields["m"].text()))
        .collect()
}

fn letter(record: &Reply) -> Letter {
    Letter {
        group: usize::from(record["dlq:group"] == GROUPS[1]),
        id: record["dlq:source_id"].id(),
        message: payload(record).get(1).map(Reply::text),
    }
}

struct Run {
    client: Client,
    random: SmallRng,
    model: Model,
    ledger: Ledger,
}

impl Run {
    fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit)
    }

    fn some_pending(&mut self, group: usize, one_in: usize) -> Vec<(Id, Held)> {
        let all = self.model.pending[group].clone().into_iter();
        all.filter(|_| self.below(one_in) == 0).collect()
    }

    fn step(&mut self) {
        let (group, consumer) = (self.below(2), CONSUMERS[self.below(3)]);
        match self.below(20) {
            0..4 => (0..3).for_each(|_| self.add()),
            4..8 => self.read(group, consumer),
            8 => self.acknowledge(group),
            9 => self.trim(),
            10..13 => self.age(group),
            13..15 => self.reclaim(group, consumer),
            15 => self.sweep(group),
            16 => self.reject(group),
            17 => self.purge(group, consumer),
            18 => self.redrive_to(group, consumer),
            _ => self.redrive_to_all(group),
        }
    }

    fn note_entry(&mut self, id: Id, message: Message) {
        self.model.entries.insert(id, message.clone());
        self.ledger.sent.insert(id, message);
    }

    fn add(&mut self) {
        let message = format!("m{}", self.ledger.sent.len());
        let id = call!(self.client, "XADD", "s", "*", "m", message).id();
        self.note_entry(id, message);
    }

    fn read(&mut self, group: usize, consumer: &'static str) {
        let name = GROUPS[group];
        let command = format!("XREADGROUP GROUP {name} {consumer} COUNT 7 STREAMS s >");
        let read = self.client.run(command);
        if read.is_nil() {
            return;
        }
        for entry in read[0][1].items() {
            self.model.hold(group, entry[0].id(), consumer, 1);
            self.model.positions[group] = entry[0].id();
        }
    }

    fn acknowledge(&mut self, group: usize) {
        for (id, _) in self.some_pending(group, 3) {
            call!(self.client, "XACK", "s", GROUPS[group], id);
            self.model.pending[group].remove(&id);
            self.ledger.settle(group, id);
        }
    }

    /// By `XDEL`, because on a capped stream a redrive would wait for the readers.
    fn trim(&mut self) {
        let kept = 15 + self.below(40);
        while self.model.entries.len() > kept {
            let (id, _) = self.model.entries.pop_first().expect("an entry");
            call!(self.client, "XDEL", "s", id);
            for group in (0..2).filter(|&group| id > self.model.positions[group]) {
                self.ledger.settle(group, id);
            }
        }
    }

    /// Native claims, dated two hours back. Not of orphans, which the servers treat differently.
    fn age(&mut self, group: usize) {
        for (id, mut held) in self.some_pending(group, 2) {
            if self.model.entries.contains_key(&id) {
                let (name, owner, idle) = (GROUPS[group], held.owner, 2 * HOUR_MS);
                call!(self.client, "XCLAIM", "s", name, owner, 0, id, "IDLE", idle);
                (held.deliveries, held.is_idle) = (held.deliveries + 1, true);
                self.model.pending[group].insert(id, held);
            }
        }
    }

    fn reclaim(&mut self, group: usize, consumer: &'static str) {
        let (limit, count, name) = (self.below(5) as i64, 1 + self.below(9), GROUPS[group]);
        let mut command = format!("STREAM.RECLAIM s {name} {consumer} {HOUR_MS} COUNT {count}");
        if limit > 0 {
            command += &format!(" DLQ dlq MAXDELIVERIES {limit}");
        }
        pages(|cursor| self.client.run(format!("{command} CURSOR {cursor}")));
        for (id, held) in self.some_pending(group, 1) {
            let is_orphan = !self.model.entries.contains_key(&id);
            if held.is_idle && limit > 0 && (is_orphan || held.deliveries >= limit) {
                self.model.bury(group, id);
            } else if held.is_idle && !is_orphan {
                self.model.hold(group, id, consumer, held.deliveries + 1);
            }
        }
    }

    fn sweep(&mut self, group: usize) {
        let (limit, name) = (1 + self.below(4) as i64, GROUPS[group]);
        let (idle, orphans) = ([0, HOUR_MS][self.below(2)], ["", "ORPHANS"][self.below(2)]);
        let rule = format!("MAXDELIVERIES {limit} IDLE {idle} {orphans}");
        (self.client).complete(format!("STREAM.DLQ SWEEP s dlq {name} {rule}"));
        for (id, held) in self.some_pending(group, 1) {
            let is_spent = match self.model.entries.contains_key(&id) {
                true => held.deliveries >= limit,
                false => !orphans.is_empty(),
            };
            if is_spent && (held.is_idle || idle == 0) {
                self.model.bury(group, id);
            }
        }
    }

    fn reject(&mut self, group: usize) {
        let ids = Vec::from_iter(self.ledger.sent.keys().rev().step_by(5).take(8).copied());
        if !ids.is_empty() {
            let name = GROUPS[group];
            call!(
                self.client,
                "STREAM.DLQ",
                "ADD",
                "s",
                "dlq",
                name,
                "no",
                ids
            );
            ids.into_iter().for_each(|id| self.model.bury(group, id));
        }
    }

    fn purge(&mut self, group: usize, consumer: &str) {
        let (name, orphans) = (GROUPS[group], ["", "ORPHANS"][self.below(2)]);
        (self.client).complete(format!(
            "STREAM.PURGE s {name} CONSUMER {consumer} {orphans}"
        ));
        for (id, held) in self.some_pending(group, 1) {
            let is_spared = !orphans.is_empty() && self.model.entries.contains_key(&id);
            if held.owner == consumer && !is_spared {
                self.model.pending[group].remove(&id);
                self.ledger.settle(group, id);
            }
        }
    }

    fn redrive_to(&mut self, group: usize, consumer: &'static str) {
        let name = GROUPS[group];
        (self.client).complete(format!("STREAM.DLQ REDRIVE dlq s {name} ALL TO {consumer}"));
        for letter in std::mem::take(&mut self.model.letters) {
            if letter.group == group && self.model.entries.contains_key(&letter.id) {
                self.model.hold(group, letter.id, consumer, 0);
            } else {
                self.model.letters.push(letter);
            }
        }
    }

    fn redrive_to_all(&mut self, group: usize) {
        let (name, count) = (GROUPS[group], 1 + self.below(12));
        let command = format!("STREAM.DLQ REDRIVE dlq s {name} ALL FANOUT FORCE COUNT {count}");
        self.client.complete(command);
        let is_sent = |letter: &mut Letter| letter.group == group && letter.message.is_some();
        let sent = Vec::from_iter(self.model.letters.extract_if(.., is_sent).take(count));
        // Only the new IDs are the server's choice.
        let known = self.ledger.sent.keys().last().copied().unwrap_or_default();
        let added = call!(self.client, "XRANGE", "s", format!("({known}"), "+");
        assert_eq!(added.items().len(), sent.len());
        for (entry, letter) in added.items().iter().zip(sent) {
            self.note_entry(entry[0].id(), letter.message.expect("a payload"));
        }
    }

    fn observe(&mut self) -> (Snapshot, Vec<Letter>) {
        let records = contents(&mut self.client, "dlq");
        let stream = self.client.snapshot("s").expect("the stream");
        (stream, records.iter().map(letter).collect())
    }
}

fn start(server: &Server, seed: u64) -> Run {
    let mut client = server.client();
    client.run("FLUSHALL");
    for group in GROUPS {
        call!(client, "XGROUP", "CREATE", "s", group, 0, "MKSTREAM");
        // Valkey does not replicate a consumer that an empty read creates.
        client.pipeline(CONSUMERS.map(|name| format!("XGROUP CREATECONSUMER s {group} {name}")));
    }
    Run {
        client,
        random: SmallRng::seed_from_u64(seed),
        model: Model::default(),
        ledger: Ledger::default(),
    }
}

#[test]
fn every_message_stays_accounted_for_and_a_replica_without_the_module_agrees() {
    // Slices this short cut even small jobs into several ticks.
    let setup = Server::builder().module_args("slice-us 50 cpu-percent 100");
    let server = setup.start();
    let replica = server.plain_replica();
    // On older servers each job waits for the replica, which acknowledges once a second unless it is asked.
    let mut asker = server.client();
    std::thread::spawn(
        move || {
            while asker.try_ask("PING").is_ok() && asker.try_ask("WAIT 2 5").is_ok() {}
        },
    );
    for seed in 0..4 {
        println!("seed {seed}");
        let mut run = start(&server, seed);
        for step in 1..=STEPS {
            run.step();
            let (stream, letters) = run.observe();
            for group in 0..2 {
                let lost = run.ledger.lost(&stream, &letters, group);
                assert!(lost.is_empty(), "step {step} lost {lost:?}");
            }
            run.model.assert_matches(&stream, &letters);
            if step % 50 == 0 {
                replica.catch_up_with(&server);
                assert_eq!(replica.client().snapshot("s"), Some(stream));
                assert!(replica.client().snapshot("dlq") == run.client.snapshot("dlq"));
            }
        }
    }
    let mut client = server.client();
    assert!(client.stat("dead_lettered") > 500 && client.stat("redriven") > 300);
}

#[test]
fn the_ledger_notices_an_acknowledgement_without_a_record() {
    let server = Server::start();
    let mut run = start(&server, 0);
    run.add();
    run.read(0, "alice");
    run.client.complete("STREAM.PURGE s a ALL");
    let (stream, letters) = run.observe();
    assert_eq!(run.ledger.lost(&stream, &letters, 0), ["m0"]);
    assert!(run.ledger.lost(&stream, &letters, 1).is_empty());
}
