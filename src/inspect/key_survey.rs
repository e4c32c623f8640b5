//! `STREAM.PENDINGSTATS key` and `STREAM.DOCTOR key`: every group of one stream, one a step.

use super::key_facts::KeyFacts;
use super::survey::survey;
use super::{Effort, Form, Options, Sources, Stats, doctor};
use crate::base::error::{Code, Result, refuse};
use crate::base::pace::Deadline;
use crate::base::text::count;
use crate::base::value::{Bytes, Value};
use crate::host::Host;
use crate::stream::{GroupInfo, Stream};
use crate::work::Query;
use std::rc::Rc;

/// A stream with more groups than this gets the small sample for each.
const FEW_GROUPS: usize = 8;
/// The most rows read for a caller that cannot wait: about 25 ms. Each group's fixed cost is
/// counted as rows too.
const MOST_ROWS_AT_ONCE: u64 = 50_000;
const ROWS_PER_GROUP: u64 = 50;

pub struct KeySurvey {
    form: Form,
    key: Bytes,
    facts: KeyFacts,
    next: usize,
    /// Only one of these is filled, as the form says.
    records: Vec<Value>,
    surveyed: Vec<Stats>,
}

impl KeySurvey {
    pub fn new(stream: Stream, sources: &Rc<Sources>, form: Form) -> Result<Self> {
        Ok(Self {
            form,
            key: stream.key.to_vec(),
            facts: KeyFacts::read(stream, sources, Effort::FULL)?,
            next: 0,
            records: Vec::new(),
            surveyed: Vec::new(),
        })
    }

    fn has_few_groups(&self) -> bool {
        self.facts.groups.len() <= FEW_GROUPS
    }

    /// Whether surveying every group costs about as much as sampling one.
    pub fn is_short(&self) -> bool {
        let groups = self.facts.groups.iter();
        let is_long = self.facts.length > Effort::FULL.entries_counted;
        let large = groups.filter(|info| {
            is_long
                || info.pending > Effort::LIGHT.read_whole
                || info.consumers > Effort::LIGHT.consumers
        });
        self.has_few_groups() && large.count() <= 1
    }
}

impl Query for KeySurvey {
    fn step(&mut self, host: &dyn Host, _deadline: Deadline) -> Result<Option<Value>> {
        let Some(info) = self.facts.groups.get(self.next) else {
            return Ok(Some(match &self.form {
                Form::Records => Value::Array(std::mem::take(&mut self.records)),
                Form::Report(briefing) => doctor::report_on_key(
                    Stream::new(host, &self.key),
                    &self.facts,
                    &mut self.surveyed,
                    briefing,
                ),
            }));
        };
        self.next += 1;
        let effort = if self.has_few_groups() {
            Effort::FULL
        } else {
            Effort::AUDIT
        };
        match survey(
            Stream::new(host, &self.key),
            &self.facts,
            info,
            Options::DEFAULT,
            effort,
        ) {
            Ok(stats) if matches!(self.form, Form::Records) => self.records.push(stats.to_value()),
            Ok(stats) => self.surveyed.push(stats),
            Err(error) if error.is(Code::NoGroup) => {}
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// These commands are promised to work in scripts, so the rest is done in one go, within a limit.
    fn unfinished(&mut self, host: &dyn Host) -> Result<Value> {
        let left = &self.facts.groups[self.next..];
        let rows = |info: &GroupInfo| {
            ROWS_PER_GROUP + info.pending.min(Effort::LIGHT.sampled_rows() as u64)
        };
        if left.iter().map(rows).sum::<u64>() > MOST_ROWS_AT_ONCE {
            refuse!(
                "surveying {} groups has to wait, which it cannot in MULTI, in a script or on a \
                 cluster replica; send the command by itself, or ask STREAM.PENDINGSTATS about one group",
                count(self.facts.groups.len() as u64)
            );
        }
        loop {
            if let Some(answer) =
                self.step(host, Deadline::after(host.clock(), Default::default()))?
            {
                return Ok(answer);
            }
        }
    }
}
