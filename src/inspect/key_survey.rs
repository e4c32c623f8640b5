//! `STREAM.PENDINGSTATS key` and `STREAM.DOCTOR key`: every group of one stream, one a step.

use super::key_facts::KeyFacts;
use super::survey::survey;
use super::{Effort, Form, Options, Stats, doctor};
use crate::error::{Code, Result};
use crate::host::Host;
use crate::pace::Deadline;
use crate::scheduler::Query;
use crate::stream::Stream;
use crate::value::{Bytes, Value};

/// A stream with more groups than this gets the small sample for each.
const FEW_GROUPS: usize = 8;

pub struct KeySurvey {
    form: Form,
    key: Bytes,
    facts: KeyFacts,
    next: usize,
    surveyed: Vec<Stats>,
}

impl KeySurvey {
    pub fn new(stream: Stream, form: Form) -> Result<Self> {
        Ok(Self {
            form,
            key: stream.key.to_vec(),
            facts: KeyFacts::read(stream)?,
            next: 0,
            surveyed: Vec::new(),
        })
    }

    fn has_few_groups(&self) -> bool {
        self.facts.groups.len() <= FEW_GROUPS
    }

    /// Whether all of it costs about as much as one group's sample.
    pub fn is_short(&self) -> bool {
        let groups = self.facts.groups.iter();
        let large = groups.filter(|info| info.pending > Effort::LIGHT.read_whole);
        self.has_few_groups() && large.count() <= 1
    }
}

impl Query for KeySurvey {
    fn step(&mut self, host: &dyn Host, _deadline: Deadline) -> Result<Option<Value>> {
        let Some(info) = self.facts.groups.get(self.next) else {
            return Ok(Some(match &self.form {
                Form::Records => Value::array(self.surveyed.iter().map(Stats::to_value)),
                Form::Report(jobs) => {
                    doctor::report_on_key(&self.key, &self.facts, &mut self.surveyed, jobs)
                }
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
            Ok(stats) => self.surveyed.push(stats),
            Err(error) if error.is(Code::NoGroup) => {}
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// These commands are promised to work in scripts, so the rest is done in one go.
    fn unfinished(&mut self, host: &dyn Host) -> Result<Value> {
        loop {
            if let Some(answer) = self.step(host, Deadline::after(Default::default()))? {
                return Ok(answer);
            }
        }
    }
}
