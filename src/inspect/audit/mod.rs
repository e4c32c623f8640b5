//! `STREAM.AUDIT`, and `STREAM.DOCTOR` without a key: a sliced scan for the worst groups.

mod paged;

pub use paged::EveryGroup;

use super::audit_row::{Figures, Found, Order, Row};
use super::{Effort, Form, Groupless, Options, QuickSurvey, Skipped, Sources, doctor};
use crate::base::error::{Result, refuse};
use crate::base::glob;
use crate::base::pace::Deadline;
use crate::base::value::{Bytes, Value};
use crate::catalog::KeyScan;
use crate::host::access::Visibility;
use crate::host::{Host, KeyType};
use crate::rules::Pause;
use crate::stored::PREFIX;
use crate::stream::Stream;
use crate::work::Query;
use std::rc::Rc;

pub struct Request {
    pub form: Form,
    pub pattern: Option<Bytes>,
    pub top: usize,
    /// `None` is by danger.
    pub order: Option<Order>,
    pub visibility: Visibility,
}

impl Request {
    fn wants(&self, host: &dyn Host, key: &[u8]) -> bool {
        !key.starts_with(PREFIX.as_bytes())
            && self
                .pattern
                .as_ref()
                .is_none_or(|pattern| glob::matches(pattern, key))
            && self.visibility.shows(host, key)
    }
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

    fn lists(&self, stream: &Groupless) -> bool {
        match self.request.form {
            Form::Records => matches!(self.request.order, Some(Order::Memory | Order::DeadLetters)),
            Form::Report(_) => stream.is_troubled(),
        }
    }

    fn add(&mut self, host: &dyn Host, key: &[u8], figures: Figures) {
        let needs_a_look = match (&self.request.form, &figures) {
            (Form::Records, _) => false,
            (Form::Report(_), Figures::Groupless(_)) => true,
            (Form::Report(_), Figures::Group(stats)) => {
                stats.is_troubled() || stats.stuck > 0 || stats.rules.pause != Pause::None
            }
        };
        let mut row = Row::new(host, &self.request.visibility, key, figures);
        row.needs_a_look = needs_a_look;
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
            && self.request.wants(host, &key)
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
