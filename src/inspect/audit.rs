//! `STREAM.AUDIT`, and `STREAM.DOCTOR` without a key: a sliced scan for the worst groups.

use super::{
    Effort, Form, Groupless, Options, QuickSurvey, Severity, Skipped, Sources, Stats, doctor,
};
use crate::base::error::{Result, refuse};
use crate::base::glob;
use crate::base::pace::Deadline;
use crate::base::text::shown;
use crate::base::value::{Bytes, Value, record};
use crate::catalog::KeyScan;
use crate::host::access::Visibility;
use crate::host::{Host, KeyType};
use crate::rules::is_dead_letter_queue;
use crate::stored::PREFIX;
use crate::stream::Stream;
use crate::work::Query;
use std::collections::BTreeMap;
use std::rc::Rc;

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

pub struct Request {
    pub form: Form,
    pub pattern: Option<Bytes>,
    pub top: usize,
    /// `None` is by danger.
    pub order: Option<Order>,
    pub visibility: Visibility,
}

pub(super) enum Figures {
    Group(Box<Stats>),
    Groupless(Groupless),
}

pub(super) struct Row {
    pub key: Bytes,
    pub figures: Figures,
    /// `None` if the user may not read the queue.
    dead_letters: Option<u64>,
    /// Whether a report has to show it.
    pub needs_a_look: bool,
}

impl Row {
    fn stats(&self) -> Option<&Stats> {
        match &self.figures {
            Figures::Group(stats) => Some(stats),
            Figures::Groupless(_) => None,
        }
    }

    fn group(&self) -> Option<&[u8]> {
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

    fn rank(&self, order: Option<Order>) -> (bool, Option<u64>, Severity) {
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

    fn to_value(&self) -> Value {
        let (length, findings) = match &self.figures {
            Figures::Group(stats) => (stats.length, &stats.findings),
            Figures::Groupless(stream) => (stream.length, &stream.findings),
        };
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
        }
    }
}

/// What the scan has found so far.
#[derive(Default)]
pub(super) struct Found {
    pub groups_seen: u64,
    pub worst: Vec<Row>,
    /// The first few streams that have too many groups to list, each with its number of groups.
    pub too_many_groups: BTreeMap<Bytes, u64>,
}

pub struct Audit {
    request: Request,
    streams: KeyScan,
    sources: Rc<Sources>,
    current: Option<QuickSurvey>,
    found: Found,
}

impl Audit {
    pub fn new(request: Request, streams: KeyScan, sources: Rc<Sources>) -> Self {
        Self {
            request,
            streams,
            sources,
            current: None,
            found: Found::default(),
        }
    }

    fn is_wanted(&self, host: &dyn Host, key: &[u8]) -> bool {
        !key.starts_with(PREFIX.as_bytes())
            && self
                .request
                .pattern
                .as_ref()
                .is_none_or(|pattern| glob::matches(pattern, key))
            && self.request.visibility.shows(host, key)
    }

    fn lists(&self, stream: &Groupless) -> bool {
        match self.request.form {
            Form::Records => matches!(self.request.order, Some(Order::Memory | Order::DeadLetters)),
            Form::Report(_) => stream.is_troubled(),
        }
    }

    fn add(&mut self, host: &dyn Host, key: &[u8], figures: Figures) {
        let dead_letters = match &figures {
            Figures::Groupless(stream) => Some(if stream.is_queue { stream.length } else { 0 }),
            Figures::Group(stats) if is_dead_letter_queue(Stream::new(host, key)) => {
                Some(stats.length)
            }
            Figures::Group(stats) => stats.dead_letters.as_ref().map_or(Some(0), |letters| {
                self.request
                    .visibility
                    .shows(host, &letters.queue)
                    .then_some(letters.queue_length)
            }),
        };
        let needs_a_look = match (&self.request.form, &figures) {
            (Form::Records, _) => false,
            (Form::Report(_), Figures::Groupless(_)) => true,
            (Form::Report(briefing), Figures::Group(stats)) => {
                stats.is_troubled() || stats.stuck > 0 || briefing.is_held_up(host, stats)
            }
        };
        let row = Row {
            key: key.to_vec(),
            figures,
            dead_letters,
            needs_a_look,
        };
        let (worst, order) = (&mut self.found.worst, self.request.order);
        // A scan may meet a key twice.
        worst.retain(|other| other.key != key || other.group() != row.group());
        let is_ahead = |other: &Row| {
            (row.rank(order), &other.key, other.group())
                < (other.rank(order), &row.key, row.group())
        };
        let place = worst.partition_point(is_ahead);
        worst.insert(place, row);
        worst.truncate(self.request.top);
    }

    fn answer(&self, host: &dyn Host) -> Value {
        match &self.request.form {
            Form::Report(briefing) => doctor::report_on_database(host, &self.found, briefing),
            Form::Records => Value::array(self.found.worst.iter().map(Row::to_value)),
        }
    }
}

impl Query for Audit {
    fn step(&mut self, host: &dyn Host, _deadline: Deadline) -> Result<Option<Value>> {
        if let Some(mut survey) = self.current.take() {
            let options = match self.request.form {
                Form::Report(_) => Options::DEFAULT,
                Form::Records => Options::WITHOUT_CONSUMERS,
            };
            if let Some(stats) = survey.next_group(host, options, Effort::AUDIT) {
                self.add(host, survey.key(), Figures::Group(Box::new(stats)));
                self.found.groups_seen += 1;
            }
            self.current = Some(survey).filter(|survey| !survey.is_over());
        } else if self.streams.is_over() {
            return Ok(Some(self.answer(host)));
        } else if let Some(key) = self.streams.step(host, |_, kind| kind == KeyType::Stream)?
            && self.is_wanted(host, &key)
        {
            match QuickSurvey::begin(Stream::new(host, &key), &self.sources) {
                Ok(survey) => self.current = Some(survey),
                Err(Skipped::NoGroups(stream)) if self.lists(&stream) => {
                    self.add(host, &key, Figures::Groupless(stream))
                }
                Err(Skipped::TooManyGroups(groups))
                    if self.found.too_many_groups.len() < self.request.top =>
                {
                    self.found.too_many_groups.insert(key, groups);
                }
                Err(_) => {}
            }
        }
        Ok(None)
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        refuse!(
            "scanning a database this large has to wait, which it cannot in MULTI or a script; \
             send the command by itself"
        )
    }
}
