//! `STREAM.AUDIT`, and `STREAM.DOCTOR` without a key: a sliced scan for the worst groups.

use super::{Effort, Form, Options, QuickSurvey, Skipped, Stats, doctor};
use crate::base::error::{Result, refuse};
use crate::base::glob;
use crate::base::pace::Deadline;
use crate::base::value::{Bytes, Value, record};
use crate::catalog::KeyScan;
use crate::host::access::Visibility;
use crate::host::{Host, KeyType};
use crate::lease::Ledgers;
use crate::stored::PREFIX;
use crate::stream::Stream;
use crate::work::Query;
use std::collections::BTreeMap;
use std::rc::Rc;

pub struct Audit {
    form: Form,
    pattern: Option<Bytes>,
    top: usize,
    visibility: Visibility,
    streams: KeyScan,
    ledgers: Rc<Ledgers>,
    current: Option<QuickSurvey>,
    groups_seen: u64,
    /// Most dangerous first.
    worst: Vec<(Bytes, Stats)>,
    /// The first few streams found that have too many groups to list, each with its number of
    /// groups.
    too_many_groups: BTreeMap<Bytes, u64>,
}

impl Audit {
    pub fn new(
        form: Form,
        pattern: Option<&[u8]>,
        top: usize,
        visibility: Visibility,
        streams: KeyScan,
        ledgers: Rc<Ledgers>,
    ) -> Self {
        Self {
            form,
            pattern: pattern.map(<[u8]>::to_vec),
            top,
            visibility,
            streams,
            ledgers,
            current: None,
            groups_seen: 0,
            worst: Vec::new(),
            too_many_groups: BTreeMap::new(),
        }
    }

    fn is_wanted(&self, host: &dyn Host, key: &[u8]) -> bool {
        !key.starts_with(PREFIX.as_bytes())
            && self
                .pattern
                .as_ref()
                .is_none_or(|pattern| glob::matches(pattern, key))
            && self.visibility.shows(host, key)
    }

    fn rank(&mut self, key: &[u8], stats: Stats) {
        // A scan may meet a key twice.
        self.worst
            .retain(|(other, known)| other != key || known.group != stats.group);
        let is_ahead = |(other, known): &(Bytes, Stats)| {
            (stats.severity(), &other[..], &known.group) < (known.severity(), key, &stats.group)
        };
        let place = self.worst.partition_point(is_ahead);
        self.worst.insert(place, (key.to_vec(), stats));
        self.worst.truncate(self.top);
        self.groups_seen += 1;
    }

    fn answer(&self, host: &dyn Host) -> Value {
        if let Form::Report(jobs) = &self.form {
            return doctor::report_on_database(
                host.db(),
                self.groups_seen,
                &self.worst,
                &self.too_many_groups,
                jobs,
            );
        }
        Value::array(self.worst.iter().map(|(key, stats)| {
            record! {
                "key" => &key[..],
                "group" => &stats.group[..],
                "length" => stats.length,
                "pending" => stats.pending,
                "consumer-count" => stats.consumer_count,
                "del-stall-estimate-ms" => stats.del_stall_ms,
                "findings" => stats.findings_value(),
            }
        }))
    }
}

impl Query for Audit {
    fn step(&mut self, host: &dyn Host, _deadline: Deadline) -> Result<Option<Value>> {
        if let Some(mut survey) = self.current.take() {
            let options = match self.form {
                Form::Report(_) => Options::DEFAULT,
                Form::Records => Options::WITHOUT_CONSUMERS,
            };
            if let Some(stats) = survey.next_group(host, options, Effort::AUDIT) {
                self.rank(survey.key(), stats);
            }
            self.current = Some(survey).filter(|survey| !survey.is_over());
        } else if self.streams.is_over() {
            return Ok(Some(self.answer(host)));
        } else if let Some(key) = self.streams.step(host, |_, kind| kind == KeyType::Stream)?
            && self.is_wanted(host, &key)
        {
            match QuickSurvey::begin(Stream::new(host, &key), &self.ledgers) {
                Ok(survey) => self.current = Some(survey),
                Err(Skipped::TooManyGroups(groups)) if self.too_many_groups.len() < self.top => {
                    self.too_many_groups.insert(key, groups);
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
