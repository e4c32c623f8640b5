//! A worker's read is never refused. Where it would stall for `guard-refuse-ms` it gets a smaller
//! `COUNT`, and the worker's next reads get the rest.

use super::Guard;
use crate::base::counters::{GUARD_PROTECTED, GUARD_WARNED};
use crate::base::settings::{self, GUARD_REFUSE_MS, GUARD_THRESHOLD, GuardMode};
use crate::base::text::shown;
use crate::catalog::{Scope, Weight, Words};
use crate::lease::ReadSyntax;
use crate::stream::cost::{BYTES_PER_UNIT, Handling};
use crate::stream::{Id, Span};
use foldhash::HashSet;
use std::cell::RefCell;
use std::hash::BuildHasher;

const DELIVERED_PER_MS: u64 = 750;
/// The weight of a batch from a backlog that is known to be too large.
const BATCH_WEIGHT: u64 = 1000;
const MOST_BACKLOGS: usize = 1024;

/// Hashes of the keys and groups whose backlog is going out in batches. That goes on until the backlog is
/// harmless: otherwise its last part would come in one read, just under the limit.
#[derive(Default)]
pub struct Backlogs(RefCell<HashSet<u64>>);

impl Backlogs {
    fn is_batched(&self, name: (&[u8], &[u8]), likely: u64, limit: u64) -> bool {
        let mut names = self.0.borrow_mut();
        let name = names.hasher().hash_one(name);
        let is_batched = likely
            >= if names.remove(&name) {
                GUARD_THRESHOLD.get()
            } else {
                limit
            };
        if names.len() >= MOST_BACKLOGS {
            names.clear();
        }
        names.extend(is_batched.then_some(name));
        is_batched
    }
}

pub struct Batch {
    /// The `COUNT` to give the read, if any.
    pub count: Option<u64>,
    /// False for a count that is only a precaution, so high that no read under the limit meets it.
    pub is_cut: bool,
    /// What to log, if the read is probably dangerous.
    backlog: Option<String>,
}

impl Guard {
    /// For `XREADGROUP` and `XREAD`. `None` if the read is harmless as it is.
    #[inline]
    pub fn batch(&self, words: &impl Words, read: &ReadSyntax) -> Option<Batch> {
        let (threshold, asked) = (
            GUARD_THRESHOLD.get(),
            read.options.count.unwrap_or(u64::MAX),
        );
        let keys = || read.keys.clone().map(|place| words.word(place));
        let entry_bytes =
            BYTES_PER_UNIT + keys().map(|key| self.sizes.bytes_per_entry(key)).max()?;
        let count_of = |weight: u64| (weight.saturating_mul(BYTES_PER_UNIT) / entry_bytes).max(1);
        let most_entries = asked.saturating_mul(read.keys.len() as u64);
        if most_entries < count_of(threshold) {
            return None;
        }
        let weights = keys()
            .zip(read.ids())
            .map(|(key, id)| (key, self.weight_of_read(words, read, key, words.word(id))));
        let total = weights
            .clone()
            .map(|(_, weight)| weight)
            .fold(Weight::default(), Weight::plus);
        let (heaviest, _) = weights
            .max_by_key(|(_, weight)| weight.likely)
            .filter(|_| total.highest() >= threshold)?;
        let (limit, group) = (
            threshold.max(GUARD_REFUSE_MS.get() * DELIVERED_PER_MS),
            words.word(read.group),
        );
        let may_cut = matches!(
            settings::guard_mode(),
            GuardMode::Protect | GuardMode::Refuse
        ) && most_entries >= count_of(limit);
        let is_cut = may_cut
            && self
                .backlogs
                .is_batched((heaviest, group), total.likely, limit);
        let count = match is_cut {
            true => Some(count_of(BATCH_WEIGHT.min(threshold))),
            false => (may_cut && total.at_most >= limit).then(|| count_of(limit)),
        };
        let backlog = (total.likely >= threshold).then(|| {
            let command = if read.group > 0 {
                "XREADGROUP"
            } else {
                "XREAD"
            };
            format!(
                "{command} on key {}, with a backlog of about {} entries and KiB",
                shown(heaviest),
                total.likely
            )
        });
        Some(Batch {
            count: count.filter(|&count| count < asked),
            is_cut,
            backlog,
        })
    }

    fn weight_of_read(
        &self,
        words: &impl Words,
        read: &ReadSyntax,
        key: &[u8],
        id: &[u8],
    ) -> Weight {
        let (group, count) = (
            words.word(read.group),
            read.options.count.unwrap_or(u64::MAX),
        );
        let pending = |consumer| Scope::Pending {
            group,
            consumer,
            ids: Span::ALL,
            count,
            handling: Handling::Claim,
        };
        let weight = |scope| self.sizes.weight(key, scope);
        match (read.group > 0, Id::parse(id)) {
            (true, Some(id)) if id != Id::MAX => weight(pending(Some(words.word(read.group + 1)))),
            (true, _) if read.options.claim_ms.is_some() => {
                weight(Scope::Unread { group, count }).plus(weight(pending(None)))
            }
            (true, _) => weight(Scope::Unread { group, count }),
            (false, Some(first)) => weight(Scope::Entries {
                ids: Span {
                    first,
                    last: Id::MAX,
                },
                count,
            }),
            (false, None) => Weight::default(),
        }
    }
}

impl Batch {
    /// `given` is the `COUNT` that the read got.
    pub fn report(
        &self,
        guard: &Guard,
        given: Option<u64>,
        sender: impl FnOnce() -> String,
        warn: impl FnOnce(&str),
    ) {
        let Some(backlog) = &self.backlog else {
            return;
        };
        let (counter, action) = match given.filter(|_| self.is_cut) {
            Some(count) => (&GUARD_PROTECTED, format!("gave COUNT {count} to")),
            None => (&GUARD_WARNED, "let through".into()),
        };
        guard.report(
            counter,
            &format!("{action} {backlog}, from {}", sender()),
            warn,
        );
    }
}
