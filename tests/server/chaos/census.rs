//! The checker. It uses native commands only, and knows one law: every message that was produced
//! is in exactly one place. Only a redrive may multiply it. After a restart or a failover it keeps each
//! record until the copy is acknowledged, and a record that is left over is sent again.
//!
//! Producers and consumers keep their books in the same transaction as their work, so the law
//! holds for any state that a restart or a failover can go back to.

use std::collections::{HashMap, HashSet};

use testkit::{Client, Id, Reply};

use crate::support::jobs::JobControl;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Undelivered,
    Pending,
    Processed,
    DeadLettered,
}

/// Where each message is, by its number, at one instant.
#[derive(Debug, PartialEq)]
pub struct Census(Vec<Place>);

/// The producer's IDs end in this plus the message's number, which tells them from redriven copies.
pub const ORIGINAL: u64 = 1_000_000_000;

fn number(text: &Reply) -> usize {
    text.text().parse().expect("a number")
}

impl Census {
    /// `Err` says how the law is broken.
    pub fn take(client: &mut Client) -> Result<Self, String> {
        let replies = client.atomically([
            "MGET produced processed processed-twice processed-copies",
            "XRANGE queue - +",
            "XINFO GROUPS queue",
            "XPENDING queue work - + 100000000",
            "XRANGE dead - +",
        ]);
        let (books, entries) = (&replies[0], replies[1].items());
        if !books[2].is_nil() {
            return Err(format!("message {:?} was processed twice", books[2]));
        }
        let produced = number(&books[0]);
        let (mut originals, mut copies) = (vec![Vec::new(); produced], vec![Vec::new(); produced]);
        let mut put = |id: Id, entry: &Reply, place| {
            let n = number(&entry[1]["n"]);
            let places = if id.seq == ORIGINAL + n as u64 {
                &mut originals
            } else {
                &mut copies
            };
            places[n].push(place);
        };

        let position = replies[2][0]["last-delivered-id"].id();
        for entry in entries.iter().filter(|entry| entry[0].id() > position) {
            put(entry[0].id(), entry, Place::Undelivered);
        }
        let by_id: HashMap<_, _> = entries.iter().map(|entry| (entry[0].id(), entry)).collect();
        let mut placed = HashSet::new();
        for row in replies[3].items() {
            let entry = by_id
                .get(&row[0].id())
                .ok_or(format!("{row:?} is an orphan"))?;
            put(row[0].id(), entry, Place::Pending);
            placed.insert(row[0].id());
        }
        let mut repeated = None;
        for record in replies[4].items() {
            let id = record[1]["dlq:source_id"].id();
            put(id, record, Place::DeadLettered);
            repeated = repeated.or((!placed.insert(id)).then_some(id));
        }
        let is_set = |bits: &Reply, n: usize| {
            !bits.is_nil() && (bits.bytes().get(n / 8)).is_some_and(|byte| byte << (n % 8) >= 0x80)
        };
        let census =
            originals
                .into_iter()
                .zip(copies)
                .enumerate()
                .map(|(n, (mut found, mut copies))| {
                    found.extend(is_set(&books[1], n).then_some(Place::Processed));
                    copies.extend(is_set(&books[3], n).then_some(Place::Processed));
                    match (&found[..], &copies[..]) {
                        (&[place], []) | ([] | [Place::DeadLettered], &[place, ..]) => Ok(place),
                        (_, []) => Err(format!("message {n} is in {found:?}")),
                        _ => Err(format!("message {n} was redriven, but is in {found:?}")),
                    }
                });
        let census = census.collect::<Result<_, _>>().map(Self)?;
        repeated.map_or(Ok(census), |id| {
            let rows = replies[3].items().iter().filter(|row| row[0].id() == id);
            let records =
                (replies[4].items().iter()).filter(|record| record[1]["dlq:source_id"].id() == id);
            let places = Vec::from_iter(rows.chain(records));
            Err(format!("entry {id} is in two places: {places:?}"))
        })
    }

    pub fn count(&self, place: Place) -> usize {
        self.0.iter().filter(|&&found| found == place).count()
    }
}
