//! A round takes every stream that a template matches to its visit.
//!
//! It runs at full pace after the templates or the data have changed. Otherwise it goes on slowly,
//! for what no command has announced.

use crate::catalog::KeyScan;
use crate::host::{Db, Host, KeyType};
use crate::rules::Templates;
use crate::work::Place;
use std::time::{Duration, Instant};

/// A slow round rests for this long after this many steps, of which a visit counts as many.
const SLOW_PACE: (Duration, u32) = (Duration::from_millis(190), 64);
const STEPS_OF_A_VISIT: u32 = 32;
const REST_BETWEEN_ROUNDS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Round {
    /// The edition of the templates that the round is for.
    edition: u64,
    /// The last is being scanned.
    databases: Vec<Db>,
    scan: Option<KeyScan>,
    is_hurried: bool,
    /// Whether the next round is to be hurried too. Starting over each time might never reach the end.
    is_next_hurried: bool,
    steps: u32,
    due: Option<Instant>,
}

impl Round {
    /// `past` is any moment that has passed.
    pub fn due(&self, templates: &Templates, past: Instant) -> Option<Instant> {
        match templates.count() {
            0 => None,
            _ if self.edition != templates.edition() => Some(past),
            _ => self.due,
        }
    }

    pub fn hurry(&mut self, now: Instant) {
        if !self.is_hurried {
            self.databases.clear();
        }
        (self.is_next_hurried, self.due) = (true, Some(now));
    }

    /// Answers a stream to visit, if this step has found one.
    pub fn step(&mut self, host: &dyn Host, templates: &Templates) -> Option<Place> {
        let now = host.now();
        if std::mem::replace(&mut self.edition, templates.edition()) != self.edition {
            self.databases.clear();
            self.is_next_hurried = true;
        }
        if self.databases.is_empty() {
            self.is_hurried = std::mem::take(&mut self.is_next_hurried);
            self.scan = None;
            self.databases = if host.status().replica {
                Vec::new()
            } else {
                templates.databases(host)
            };
        }
        let found = self.next_stream(host, templates);
        self.steps += if found.is_some() { STEPS_OF_A_VISIT } else { 1 };
        let rest = if self.databases.is_empty() {
            self.is_hurried = false;
            if self.is_next_hurried {
                Duration::ZERO
            } else {
                REST_BETWEEN_ROUNDS
            }
        } else if self.is_hurried || self.steps < SLOW_PACE.1 {
            Duration::ZERO
        } else {
            SLOW_PACE.0
        };
        if self.is_hurried || !rest.is_zero() {
            self.steps = 0;
        }
        self.due = Some(now + rest);
        found
    }

    fn next_stream(&mut self, host: &dyn Host, templates: &Templates) -> Option<Place> {
        let db = *self.databases.last()?;
        let scan = self.scan.get_or_insert_with(|| KeyScan::of_database(false));
        if scan.is_over() || !host.select(db) {
            (_, self.scan) = (self.databases.pop(), None);
            return None;
        }
        let key = scan.step(host, |_, kind| kind == KeyType::Stream).ok()??;
        templates
            .in_db(db)?
            .matches_key(&key)
            .then_some(Place { db, key })
    }
}
