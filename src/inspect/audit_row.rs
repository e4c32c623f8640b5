//! One row of `STREAM.AUDIT`, and the orders that rows can come in.

use crate::base::error::{Result, refuse};
use crate::base::text::shown;
use crate::base::value::{Bytes, Value, record};
use crate::host::Host;
use crate::host::access::Visibility;
use crate::inspect::{Groupless, Severity, Stats};
use crate::native::Bound;
use crate::rules::is_dead_letter_queue;
use crate::stream::Stream;
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Stall,
    Pending,
    Undelivered,
    Age,
    DeadLetters,
    Memory,
}

impl Order {
    const WORDS: [(Self, &str); 6] = [
        (Self::Stall, "stall"),
        (Self::Pending, "pending"),
        (Self::Undelivered, "undelivered"),
        (Self::Age, "age"),
        (Self::DeadLetters, "dead-letters"),
        (Self::Memory, "memory"),
    ];

    pub fn parse(word: &[u8]) -> Result<Self> {
        match Self::WORDS
            .iter()
            .find(|(_, known)| word.eq_ignore_ascii_case(known.as_bytes()))
        {
            Some(&(order, _)) => Ok(order),
            None => refuse!(
                "BY must be one of {}, not {}",
                Self::WORDS.map(|(_, word)| word).join(", "),
                shown(word)
            ),
        }
    }
}

pub enum Figures {
    Group(Box<Stats>),
    Groupless(Groupless),
}

pub struct Row {
    pub key: Bytes,
    pub figures: Figures,
    /// `None` if the user may not read the queue.
    dead_letters: Option<u64>,
    queue: Option<Bytes>,
    /// Whether a report has to show it.
    pub needs_a_look: bool,
}

impl Row {
    pub(super) fn new(
        host: &dyn Host,
        visibility: &Visibility,
        key: &[u8],
        figures: Figures,
    ) -> Self {
        let (dead_letters, queue) = match &figures {
            Figures::Groupless(stream) => {
                (Some(if stream.is_queue { stream.length } else { 0 }), None)
            }
            Figures::Group(stats) if is_dead_letter_queue(Stream::new(host, key)) => {
                (Some(stats.length), None)
            }
            Figures::Group(stats) => match &stats.dead_letters {
                None => (Some(0), None),
                Some(letters) if visibility.shows(host, &letters.queue) => {
                    (Some(letters.queue_length), Some(letters.queue.clone()))
                }
                Some(_) => (None, None),
            },
        };
        Self {
            key: key.to_vec(),
            figures,
            dead_letters,
            queue,
            needs_a_look: false,
        }
    }

    fn stats(&self) -> Option<&Stats> {
        match &self.figures {
            Figures::Group(stats) => Some(stats),
            Figures::Groupless(_) => None,
        }
    }

    pub(super) fn group(&self) -> Option<&[u8]> {
        Some(&self.stats()?.group)
    }

    fn figure(&self, order: Order) -> Option<u64> {
        let (stall_ms, memory) = match &self.figures {
            Figures::Group(stats) => (
                stats.del_stall_ms,
                stats.entry_bytes + stats.memory_estimate,
            ),
            Figures::Groupless(stream) => (stream.del_stall_ms, stream.entry_bytes),
        };
        match order {
            Order::Stall => Some(stall_ms),
            Order::Pending => Some(self.stats().map_or(0, |stats| stats.pending)),
            Order::Undelivered => Some(self.stats().map_or(0, |stats| stats.undelivered.estimate)),
            Order::Age => self.stats()?.oldest_age_ms(),
            Order::DeadLetters => self.dead_letters,
            Order::Memory => Some(memory),
        }
    }

    pub(super) fn rank(&self, order: Option<Order>) -> (bool, Option<u64>, Severity) {
        let severity = match &self.figures {
            Figures::Group(stats) => stats.severity(),
            Figures::Groupless(stream) => stream.severity(),
        };
        (
            self.needs_a_look,
            order.and_then(|order| self.figure(order)),
            severity,
        )
    }

    pub(super) fn to_value(&self) -> Value {
        let (length, findings) = match &self.figures {
            Figures::Group(stats) => (stats.length, &stats.findings),
            Figures::Groupless(stream) => (stream.length, &stream.findings),
        };
        let cap = self.stats().and_then(|stats| stats.cap);
        record! {
            "key" => &self.key[..],
            "group" => self.group(),
            "length" => length,
            "pending" => self.figure(Order::Pending),
            "consumer-count" => self.stats().map_or(0, |stats| stats.consumer_count),
            "del-stall-estimate-ms" => self.figure(Order::Stall),
            "findings" => Value::array(findings.iter().map(|finding| finding.code())),
            "undelivered" => self.figure(Order::Undelivered),
            "oldest-age-ms" => self.figure(Order::Age),
            "dead-letters" => self.dead_letters,
            "memory-estimate" => self.figure(Order::Memory),
            "dlq" => self.queue.as_deref(),
            "capped" => cap.is_some(),
            "cap-length" => match cap {
                Some(Bound::Length(entries)) => Some(entries),
                Some(Bound::From(_)) | None => None,
            },
        }
    }
}

/// What the scan has found so far.
#[derive(Default)]
pub struct Found {
    pub groups_seen: u64,
    pub worst: Vec<Row>,
    /// The first few streams that have too many groups to list, each with its number of groups.
    pub too_many_groups: BTreeMap<Bytes, u64>,
}
