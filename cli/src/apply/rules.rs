//! One policy or template, as a file wants it or a server has it.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use crate::bytes::Bytes;
use crate::connect::{Record, Request};
use crate::units::exact_duration;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Template { name: Bytes },
    Policy { key: Bytes, group: Bytes },
}

impl Subject {
    /// `STREAM.TEMPLATE <verb> name` or `STREAM.POLICY <verb> key group`.
    pub fn request(&self, verb: &str) -> Request {
        match self {
            Self::Template { name } => Request::new("STREAM.TEMPLATE").word(verb).word(name),
            Self::Policy { key, group } => {
                Request::new("STREAM.POLICY").word(verb).words([key, group])
            }
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Template { name } => write!(out, "template {name}"),
            Self::Policy { key, group } => write!(out, "policy {key} {group}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backlog {
    Replay,
    Skip,
}

/// Durations are in milliseconds.
#[derive(Clone, Default)]
pub struct Rules {
    /// A template's globs for the key and for the group.
    pub patterns: Option<[Bytes; 2]>,
    pub retry: Option<u64>,
    pub backoff: Option<[u64; 2]>,
    pub backlog: Option<Backlog>,
    pub max_pending: Option<u64>,
    pub throttle: Option<u64>,
    pub throttle_per: Option<u64>,
    pub breaker: Option<u64>,
    pub breaker_cooldown: Option<u64>,
    pub disconnect: Option<u64>,
    pub max_backlog: Option<u64>,
    pub recreate: bool,
    pub order_by: Option<Bytes>,
    pub hold: Option<u64>,
    pub dlq: Option<Bytes>,
    pub max_deliveries: Option<u64>,
    pub idle: Option<u64>,
    pub orphans: bool,
    pub rate: Option<u64>,
    pub reap: Option<u64>,
    pub trim: bool,
    pub max_length: Option<u64>,
    pub max_age: Option<u64>,
    pub ungrouped: bool,
    pub alert: Option<u64>,
}

/// Values by their names in the file.
pub type Settings = BTreeMap<&'static str, String>;

impl Rules {
    pub fn of(record: Record) -> Self {
        Self {
            patterns: record
                .bytes("key-pattern")
                .map(|keys| [keys, record.name("group-pattern")]),
            retry: record.number("retry-ms"),
            backoff: record
                .number("backoff-first-ms")
                .zip(record.number("backoff-max-ms"))
                .map(Into::into),
            backlog: record.number("backlog-until-ms").map(|_| Backlog::Skip),
            max_pending: record.number("max-pending"),
            throttle: record.number("throttle-count"),
            throttle_per: record.number("throttle-ms"),
            breaker: record.number("breaker-failures"),
            breaker_cooldown: record.number("breaker-cooldown-ms"),
            disconnect: record.number("disconnect-ms"),
            max_backlog: record.number("max-backlog"),
            recreate: record.flag("recreate"),
            order_by: record.bytes("order-by"),
            hold: record.number("hold"),
            dlq: record.bytes("dlq"),
            max_deliveries: record.number("max-deliveries"),
            idle: record.number("idle-ms"),
            orphans: record.flag("orphans"),
            rate: record.number("own-rate"),
            reap: record.number("reap-ms"),
            trim: record.flag("trim"),
            max_length: record.number("trim-max-length"),
            max_age: record.number("trim-max-age-ms"),
            ungrouped: record.flag("trim-ungrouped"),
            alert: record.number("alert"),
        }
    }

    pub fn request(&self, subject: &Subject) -> Request {
        (subject.request("SET").words(self.patterns.iter().flatten()))
            .option("RETRY", self.retry)
            .flag("BACKOFF", self.backoff.is_some())
            .words(self.backoff.into_iter().flatten())
            .option("BACKLOG", self.backlog.map(Backlog::word))
            .option("MAXPENDING", self.max_pending)
            .option("THROTTLE", self.throttle)
            .words(self.throttle_per)
            .option("BREAKER", self.breaker)
            .words(self.breaker_cooldown)
            .option("DISCONNECT", self.disconnect)
            .option("MAXBACKLOG", self.max_backlog)
            .flag("RECREATE", self.recreate)
            .option("ORDERBY", self.order_by.as_ref())
            .option("HOLD", self.hold)
            .option("DLQ", self.dlq.as_ref())
            .option("MAXDELIVERIES", self.max_deliveries)
            .option("IDLE", self.idle)
            .flag("ORPHANS", self.orphans)
            .option("RATE", self.rate)
            .option("REAP", self.reap)
            .flag("TRIM", self.trim)
            .option("MAXLEN", self.max_length)
            .option("MAXAGE", self.max_age)
            .flag("UNGROUPED", self.ungrouped)
            .option("ALERT", self.alert)
    }

    pub fn settings(&self) -> Settings {
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        let flag = |is_set: bool| is_set.then(|| "true".to_owned());
        let pattern = |index: usize| {
            self.patterns
                .as_ref()
                .map(|patterns| patterns[index].to_string())
        };
        let all = [
            ("keys", pattern(0)),
            ("groups", pattern(1)),
            ("retry", self.retry.map(exact_duration)),
            (
                "backoff",
                self.backoff
                    .map(|range| range.map(exact_duration).join(" to ")),
            ),
            ("backlog", self.backlog.map(|choice| choice.word().into())),
            ("max-pending", number(self.max_pending)),
            ("throttle", number(self.throttle)),
            ("throttle-per", self.throttle_per.map(exact_duration)),
            ("breaker", number(self.breaker)),
            (
                "breaker-cooldown",
                self.breaker_cooldown.map(exact_duration),
            ),
            ("disconnect", self.disconnect.map(exact_duration)),
            ("max-backlog", number(self.max_backlog)),
            ("recreate", flag(self.recreate)),
            ("order-by", self.order_by.as_ref().map(Bytes::to_string)),
            ("hold", number(self.hold)),
            ("dlq", self.dlq.as_ref().map(Bytes::to_string)),
            ("max-deliveries", number(self.max_deliveries)),
            ("idle", self.idle.map(exact_duration)),
            ("orphans", flag(self.orphans)),
            ("rate", number(self.rate)),
            ("reap", self.reap.map(exact_duration)),
            ("trim", flag(self.trim)),
            ("max-length", number(self.max_length)),
            ("max-age", self.max_age.map(exact_duration)),
            ("ungrouped", flag(self.ungrouped)),
            ("alert", number(self.alert)),
        ];
        all.into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }

    /// What a server that has `current` would have after these were set. Under a `RETRY` that stands
    /// already, `backlog` has one effect only: `replay` releases what was skipped.
    pub fn over(&self, current: Option<&Self>) -> Self {
        let backlog = match current
            .filter(|current| current.retry.is_some() && self.retry.is_some())
        {
            Some(current) if current.backlog.is_none() || self.backlog != Some(Backlog::Replay) => {
                current.backlog
            }
            _ => self.backlog,
        };
        Self {
            backlog,
            ..self.clone()
        }
    }
}

impl Backlog {
    fn word(self) -> &'static str {
        match self {
            Self::Replay => "replay",
            Self::Skip => "skip",
        }
    }
}
