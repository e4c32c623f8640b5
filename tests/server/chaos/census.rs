//! The checker. It uses native commands only, and knows one law: every message that was produced
//! is in exactly one place.
//!
//! Producers and consumers keep their books in the same transaction as their work, so the law
//! holds for any state that a restart or a failover can go back to.

use std::collections::HashMap;

use testkit::{Client, Reply};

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

fn number(text: &Reply) -> usize {
    text.text().parse().expect("a number")
}

impl Census {
    /// `Err` says how the law is broken.
    pub fn take(client: &mut Client) -> Result<Self, String> {
        let replies = client.atomically([
            "MGET produced processed processed-twice",
            "XRANGE queue - +",
            "XINFO GROUPS queue",
            "XPENDING queue work - + 100000000",
            "XRANGE dead - +",
        ]);
        let (books, entries) = (&replies[0], replies[1].items());
        if !books[2].is_nil() {
            return Err(format!("message {:?} was processed twice", books[2]));
        }
        let message = |entry: &Reply| number(&entry[1]["n"]);
        let mut places = vec![Vec::new(); number(&books[0])];

        let position = replies[2][0]["last-delivered-id"].id();
        for entry in entries.iter().filter(|entry| entry[0].id() > position) {
            places[message(entry)].push(Place::Undelivered);
        }
        let by_id: HashMap<_, _> = entries.iter().map(|entry| (entry[0].id(), entry)).collect();
        for row in replies[3].items() {
            let entry = by_id.get(&row[0].id());
            places[message(entry.ok_or(format!("{row:?} is an orphan"))?)].push(Place::Pending);
        }
        for record in replies[4].items() {
            places[message(record)].push(Place::DeadLettered);
        }
        let bits = books[1].bytes();
        let census = places.into_iter().enumerate().map(|(n, mut found)| {
            if bits.get(n / 8).is_some_and(|byte| byte << (n % 8) >= 0x80) {
                found.push(Place::Processed);
            }
            match found[..] {
                [place] => Ok(place),
                _ => Err(format!("message {n} is in {found:?}")),
            }
        });
        census.collect::<Result<_, _>>().map(Self)
    }

    pub fn count(&self, place: Place) -> usize {
        self.0.iter().filter(|&&found| found == place).count()
    }
}
