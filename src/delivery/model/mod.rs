//! The schedule against a model, on a clock that the test moves.
//!
//! Workers read, acknowledge, extend, give up and fall silent at random. The model keeps each
//! entry's lease the plain way, and says when the entry may and must come back.

mod costs;
mod server;

use super::serve::serve;
use super::{Deliveries, Nack, Outcome, Read, extend, serve_or_block};
use crate::base::backoff::Backoff;
use crate::base::pace::Deadline;
use crate::base::value::Value;
use crate::host::Answer;
use crate::host::fake::FakeHost;
use crate::host::{Environment, NativeCommands};
use crate::lease::GroupStates;
use crate::native::{ReadOptions, Request};
use crate::rules::{DeadLetterRule, DeliveryRules, Retry};
use crate::stored;
use crate::stream::{Group, Id, Stream};
use crate::work::Gate;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use server::{Server, attempts, rules};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

const LEASE_MS: u64 = 200;
/// How late an entry may be: the pending index's grain, and rounding.
const SLACK_MS: u64 = 6;
const KEY: &[&[u8]] = &[b"s"];
const WORKERS: [&[u8]; 3] = [b"a", b"b", b"c"];

struct Message {
    /// `None` once it is given up.
    holder: Option<&'static [u8]>,
    attempts: u64,
    /// When its lease ends, or its delay.
    until_ms: u64,
    /// The reply that delivered it, and its place there.
    place: (u64, usize),
}

struct Model {
    server: Server,
    pending: BTreeMap<Id, Message>,
    replies: u64,
    /// The new entries of the last reply that had any, less the due ones since.
    owed_to_due: u64,
    redelivered: u64,
    dead_lettered: usize,
}

impl Model {
    fn is_spent(&self, message: &Message) -> bool {
        self.server
            .rules
            .max_deliveries()
            .is_some_and(|most| message.attempts >= most)
    }

    fn backoff_ms(&self, id: Id, attempts: u64) -> u64 {
        self.server
            .rules
            .retry
            .unwrap()
            .backoff
            .map_or(0, |backoff| backoff.wait_ms(id, attempts))
    }

    fn due_ms(&self, id: Id) -> u64 {
        let message = &self.pending[&id];
        let has_backoff = message.holder.is_some() && !self.is_spent(message);
        message.until_ms
            + if has_backoff {
                self.backoff_ms(id, message.attempts)
            } else {
                0
            }
    }

    fn read(&mut self, worker: &'static [u8], count: u64) {
        let (now, rules) = (self.server.host.now_ms(), self.server.rules.clone());
        let is_owed = |(&id, message): (&Id, &Message)| {
            !self.is_spent(message) && self.due_ms(id) + SLACK_MS <= now
        };
        let has_due = self.pending.iter().any(is_owed);
        let room = rules.max_pending().map_or(u64::MAX, |cap| {
            cap.saturating_sub(self.pending.len() as u64)
        });
        let new_allowed =
            room.min(self.server.host.streams.borrow()[&b"s"[..]].undelivered() as u64);

        let got = self.server.read(worker, count);
        let due = got
            .iter()
            .take_while(|(id, _)| self.pending.contains_key(id))
            .count() as u64;
        let new = got.len() as u64 - due;
        assert!(got.len() as u64 <= count && new <= room, "{got:?}");
        assert!(
            !got.is_empty() || !(has_due || new_allowed > 0),
            "nothing at {now}"
        );
        assert!(
            count == 1 || due <= count / 2 || new == new_allowed || due <= self.owed_to_due,
            "due entries crowd out new ones: {got:?}"
        );
        self.owed_to_due = if new > 0 { new } else { self.owed_to_due }.saturating_sub(due);
        self.replies += 1;
        self.redelivered += due;
        for (place, &(id, attempts)) in got.iter().enumerate() {
            let before = self.pending.get(&id);
            assert_eq!(
                before.is_some(),
                (place as u64) < due,
                "due entries come first"
            );
            assert_eq!(attempts, before.map_or(1, |message| message.attempts + 1));
            assert!(
                before.is_none_or(|message| !self.is_spent(message) && now >= self.due_ms(id)),
                "{id} is early at {now}"
            );
            assert!(
                got.len() == 1 || !rules.is_last_attempt(attempts - 1),
                "{id} is not alone"
            );
            let message = Message {
                holder: Some(worker),
                attempts,
                until_ms: now + LEASE_MS,
                place: (self.replies, place),
            };
            self.pending.insert(id, message);
        }
    }

    fn renew_after(&mut self, id: Id) {
        let ((reply, place), now) = (self.pending[&id].place, self.server.host.now_ms());
        for later in self.pending.values_mut().filter(|other| {
            other.holder.is_some() && other.place.0 == reply && other.place.1 > place
        }) {
            later.until_ms = now + LEASE_MS;
        }
    }

    fn settle(&mut self, id: Id, random: &mut SmallRng) {
        let (server, now) = (&self.server, self.server.host.now_ms());
        let Some(consumer) = self.pending[&id].holder else {
            return;
        };
        let choice = random.random_range(0..6);
        if choice < 3 {
            server.acknowledge(id);
            self.renew_after(id);
            self.pending.remove(&id);
        } else if choice == 3 {
            extend(&server.group_states, server.group(), consumer, &[id]).unwrap();
            self.pending.get_mut(&id).unwrap().until_ms = now + LEASE_MS;
        } else {
            let outcome = if choice == 4 {
                Outcome::Failed
            } else {
                Outcome::NotTried
            };
            let delay_ms = random.random_bool(0.5).then(|| random.random_range(0..900));
            let nack = Nack {
                group: server.group(),
                consumer,
                outcome,
                delay_ms,
                reason: Some(b"why"),
            };
            nack.run(
                &server.group_states.find(server.group()).unwrap(),
                &server.rules,
                &mut Default::default(),
                &[id],
            )
            .unwrap();
            self.renew_after(id);
            let mut message = self.pending.remove(&id).unwrap();
            let backoff_ms = if choice == 4 {
                self.backoff_ms(id, message.attempts)
            } else {
                0
            };
            (message.holder, message.attempts) = (None, message.attempts - u64::from(choice == 5));
            message.until_ms = now
                + if self.is_spent(&message) {
                    0
                } else {
                    delay_ms.unwrap_or(backoff_ms)
                };
            self.pending.insert(id, message);
        }
    }

    /// Goes a millisecond at a time, to see when each dead letter is written.
    fn pass(&mut self, ms: u64) {
        for _ in 0..ms {
            self.server.pass(1);
            let now = self.server.host.now_ms();
            let spent = self
                .pending
                .iter()
                .filter(|(_, message)| self.is_spent(message));
            for (id, until_ms) in spent
                .map(|(&id, message)| (id, message.until_ms))
                .collect::<Vec<_>>()
            {
                if self.server.is_pending(id) {
                    assert!(
                        now <= until_ms + SLACK_MS,
                        "{id} is not dead-lettered at {now}"
                    );
                } else {
                    assert!(now >= until_ms, "{id} is dead-lettered early at {now}");
                    self.pending.remove(&id);
                    self.dead_lettered += 1;
                }
            }
        }
        let streams = self.server.host.streams.borrow();
        assert!(streams[&b"s"[..]].pending.keys().eq(self.pending.keys()));
        assert_eq!(streams[&b"dlq"[..]].entries.len(), self.dead_lettered);
    }
}

#[test]
fn entries_come_back_when_the_model_says_and_never_before() {
    let (mut redelivered, mut dead_lettered) = (0, 0);
    for seed in 0..48 {
        println!("seed {seed}");
        let mut random = SmallRng::seed_from_u64(seed);
        let backoff = random.random_bool(0.5).then_some(Backoff {
            first_ms: 30,
            max_ms: 200,
        });
        let limit = *[None, Some(1), Some(2), Some(4)]
            .choose(&mut random)
            .unwrap();
        let cap = *[None, None, Some(1), Some(40)].choose(&mut random).unwrap();
        let server = Server::new(rules(backoff, limit, cap), false);
        let mut model = Model {
            server,
            pending: BTreeMap::new(),
            replies: 0,
            owed_to_due: 1,
            redelivered: 0,
            dead_lettered: 0,
        };
        for _ in 0..600 {
            let ids: Vec<_> = model.pending.keys().copied().collect();
            match (random.random_range(0..10), ids.choose(&mut random)) {
                (0, _) => model.server.add(random.random_range(1..30)),
                (1..4, _) => model.read(
                    WORKERS.choose(&mut random).unwrap(),
                    *[1, 1, 3, 10, 200].choose(&mut random).unwrap(),
                ),
                (4..8, Some(&id)) => model.settle(id, &mut random),
                _ => model.pass(random.random_range(1..70)),
            }
        }
        redelivered += model.redelivered;
        dead_lettered += model.dead_lettered;
    }
    assert!(
        redelivered > 10_000 && dead_lettered > 1000,
        "{redelivered} and {dead_lettered}"
    );
}

#[test]
fn four_workers_that_fetch_whole_batches_of_slow_jobs_run_each_once() {
    let mut server = Server::new(rules(None, Some(3), None), false);
    server.add(1000);
    let (mut batches, mut runs) = (vec![Vec::new(); 4], 0);
    while runs < 1000 {
        for (worker, batch) in batches
            .iter_mut()
            .enumerate()
            .filter(|(_, batch)| batch.is_empty())
        {
            *batch = server
                .read(&[worker as u8], 100)
                .into_iter()
                .rev()
                .collect();
        }
        server.pass(LEASE_MS / 30);
        for (id, attempt) in batches.iter_mut().filter_map(Vec::pop) {
            assert_eq!(attempt, 1, "{id}");
            server.acknowledge(id);
            runs += 1;
        }
    }
    assert!(server.read(b"a", 1).is_empty());
}

#[test]
fn after_a_takeover_no_lease_runs_out_before_one_more_has_passed() {
    let mut server = Server::new(rules(None, None, None), false);
    server.add(1);
    server.read(b"a", 1);
    server.pass(10 * LEASE_MS);
    let name = server.group().into();
    server.group_states.withdraw(0, &name);
    server
        .group_states
        .apply(0, &name, &server.rules, Some(server.host.now()));
    server.pass(LEASE_MS - 1);
    assert!(server.read(b"b", 1).is_empty());
    server.pass(SLACK_MS);
    assert_eq!(server.read(b"b", 1), [(Id::new(1, 0), 2)]);
}

#[test]
fn blocked_readers_get_due_entries_in_turn_when_they_fall_due() {
    let mut server = Server::new(rules(None, None, None), false);
    server.add(2);
    server.read(b"a", 2);
    for worker in [b"b", b"c"] {
        let options = ReadOptions {
            count: Some(1),
            block_ms: Some(0),
            ..ReadOptions::default()
        };
        let read = Read::receive(KEY, b"g", worker, None, options);
        serve_or_block(
            &server.host,
            &server.host,
            &server.deliveries.readers,
            &read,
        )
        .unwrap();
    }
    server.pass(LEASE_MS - 1);
    assert_eq!(server.deliveries.readers.count(), 2);
    server.pass(SLACK_MS);
    let answers = server
        .host
        .answers
        .take()
        .into_iter()
        .flat_map(|answer| attempts(&answer.unwrap()));
    assert!(answers.eq([(Id::new(1, 0), 2), (Id::new(2, 0), 2)]));
    assert_eq!(
        server.host.streams.borrow()[&b"s"[..]].pending[&Id::new(1, 0)].owner,
        b"b"
    );
}

#[test]
fn entries_that_keep_failing_take_turns_with_each_other_and_with_new_ones() {
    let mut server = Server::new(rules(None, None, None), false);
    server.add(3);
    server.read(b"a", 3);
    server.add(100);
    let mut order = Vec::new();
    for _ in 0..8 {
        server.pass(2 * LEASE_MS);
        let (id, attempt) = server.read(b"b", 1)[0];
        order.push(id.ms);
        if attempt == 1 {
            server.acknowledge(id);
        }
    }
    assert_eq!(order, [1, 4, 2, 5, 3, 6, 1, 7]);
}

/// No server that can be installed has the options of Redis 8.10.
#[test]
fn due_and_new_entries_together_keep_to_the_limits_on_a_whole_reply() {
    let mut server = Server::new(rules(None, None, None), false);
    server.add(20);
    server.read(b"a", 10);
    server.pass(LEASE_MS + SLACK_MS);
    let read = |max_count, max_size| {
        let options = ReadOptions {
            max_count,
            max_size,
            ..ReadOptions::default()
        };
        Vec::from_iter(
            server
                .read_with(b"b", options)
                .into_iter()
                .map(|(id, _)| id.ms),
        )
    };
    assert_eq!(read(Some(4), None), [1, 2, 11, 12]);
    assert_eq!(read(Some(1), Some(1)), [13]);
    assert_eq!(read(None, Some(1)), [3]);
    assert_eq!(read(Some(2), Some(100_000)), [14, 15]);
    assert_eq!(read(None, Some(250)), [4, 5, 6]);
}
