//! One policy or template, as a file wants it or a server has it.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Record, Reply, Request};
use crate::units::exact_duration;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Template { name: Bytes },
    Policy { key: Bytes, group: Bytes },
}

impl Subject {
    /// Of a template's record, or a policy's.
    pub fn of(record: Record) -> Self {
        match record.bytes("name") {
            Some(name) => Self::Template { name },
            None => Self::Policy {
                key: record.name("key"),
                group: record.name("group"),
            },
        }
    }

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
#[derive(Clone, Default, PartialEq, Eq)]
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

/// The value of one field of the file.
pub enum Setting {
    On,
    Number(u64),
    Duration(u64),
    Durations([u64; 2]),
    Text(Bytes),
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::On => out.write_str("true"),
            Self::Number(number) => number.fmt(out),
            Self::Duration(ms) => out.write_str(&exact_duration(*ms)),
            Self::Durations(range) => out.write_str(&range.map(exact_duration).join(" to ")),
            Self::Text(text) => text.fmt(out),
        }
    }
}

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

    /// By their names in the file.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, Setting)> {
        use Setting::{Duration, Durations, Number, On, Text};
        let pattern = |index: usize| {
            self.patterns
                .as_ref()
                .map(|patterns| Text(patterns[index].clone()))
        };
        let all = [
            ("keys", pattern(0)),
            ("groups", pattern(1)),
            ("retry", self.retry.map(Duration)),
            ("backoff", self.backoff.map(Durations)),
            (
                "backlog",
                self.backlog.map(|choice| Text(Bytes(choice.word().into()))),
            ),
            ("max-pending", self.max_pending.map(Number)),
            ("throttle", self.throttle.map(Number)),
            ("throttle-per", self.throttle_per.map(Duration)),
            ("breaker", self.breaker.map(Number)),
            ("breaker-cooldown", self.breaker_cooldown.map(Duration)),
            ("disconnect", self.disconnect.map(Duration)),
            ("max-backlog", self.max_backlog.map(Number)),
            ("recreate", self.recreate.then_some(On)),
            ("order-by", self.order_by.clone().map(Text)),
            ("hold", self.hold.map(Number)),
            ("dlq", self.dlq.clone().map(Text)),
            ("max-deliveries", self.max_deliveries.map(Number)),
            ("idle", self.idle.map(Duration)),
            ("orphans", self.orphans.then_some(On)),
            ("rate", self.rate.map(Number)),
            ("reap", self.reap.map(Duration)),
            ("trim", self.trim.then_some(On)),
            ("max-length", self.max_length.map(Number)),
            ("max-age", self.max_age.map(Duration)),
            ("ungrouped", self.ungrouped.then_some(On)),
            ("alert", self.alert.map(Number)),
        ];
        all.into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
    }

    pub fn settings(&self) -> Settings {
        self.fields()
            .map(|(name, value)| (name, value.to_string()))
            .collect()
    }

    /// The same, such that another server would treat a backlog alike. A template skips one unless it says otherwise.
    pub fn portable(&self) -> Self {
        let replays = (self.patterns.is_some() && self.retry.is_some()).then_some(Backlog::Replay);
        Self {
            backlog: self.backlog.or(replays),
            ..self.clone()
        }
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

/// Gives `take` each record of `STREAM.POLICY LIST`, those from templates too, and some perhaps twice.
pub fn each_policy(
    node: &mut Node,
    pattern: Option<&Bytes>,
    mut take: impl FnMut(&Reply),
) -> Result<(), Problem> {
    let request = Request::new("STREAM.POLICY LIST COUNT 500").option("MATCH", pattern);
    node.page_through(&request, "0", |item| {
        take(item);
        Ok(true)
    })
}

/// The selected database's templates and own policies. Those in the server's configuration are left
/// out, since no file can change them.
pub fn stored_rules(node: &mut Node) -> Result<BTreeMap<Subject, Rules>, Problem> {
    let templates = node.ask(&Request::new("STREAM.TEMPLATE LIST"))?;
    let stored = templates
        .records()
        .filter(|template| !template.flag("configured"));
    let mut found =
        BTreeMap::from_iter(stored.map(|template| (Subject::of(template), Rules::of(template))));
    each_policy(node, None, |policy| {
        if policy.record().get("template").is_nil() {
            found.insert(Subject::of(policy.record()), Rules::of(policy.record()));
        }
    })?;
    Ok(found)
}

/// The records of `STREAM.TEMPLATE PAUSES`. An older module has none.
pub fn shared_pauses(node: &mut Node) -> Result<Reply, Problem> {
    match node.ask(&Request::new("STREAM.TEMPLATE PAUSES")) {
        Err(problem) if problem.is_unknown_command() => Ok(Reply::Nil),
        pauses => pauses,
    }
}
