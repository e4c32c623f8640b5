//! `STREAM.AUDIT … CURSOR`: every group, in no order.

use super::{Figures, Request, Row};
use crate::base::value::{Bytes, Value, record};
use crate::catalog::Listed;
use crate::host::{Host, KeyType};
use crate::inspect::{Effort, Options, QuickSurvey, Skipped, Sources};
use crate::stream::Stream;
use std::rc::Rc;

pub struct EveryGroup {
    pub request: Request,
    pub sources: Rc<Sources>,
}

pub enum Candidate {
    Group {
        survey: Rc<QuickSurvey>,
        index: usize,
    },
    /// A stream whose groups cannot be listed. Leaving it out would pass it off as healthy.
    Unlisted { key: Bytes, finding: &'static str },
}

impl Listed for EveryGroup {
    type Candidate = Candidate;

    fn candidates(&self, host: &dyn Host, key: &[u8]) -> Vec<Candidate> {
        let is_stream = host
            .key_info(key)
            .is_some_and(|found| found.kind == KeyType::Stream);
        if !is_stream || !self.request.wants(host, key) {
            return Vec::new();
        }
        let unlisted = |finding| {
            vec![Candidate::Unlisted {
                key: key.to_vec(),
                finding,
            }]
        };
        match QuickSurvey::begin(Stream::new(host, key), &self.sources).map(Rc::new) {
            Ok(survey) => (0..survey.group_count())
                .map(|index| Candidate::Group {
                    survey: survey.clone(),
                    index,
                })
                .collect(),
            Err(Skipped::NoGroups(_)) => Vec::new(),
            Err(Skipped::TooManyGroups(_)) => unlisted("too-many-groups"),
            Err(Skipped::Gone) => unlisted("not-examined"),
        }
    }

    fn names(candidate: &Candidate) -> [&[u8]; 2] {
        match candidate {
            Candidate::Group { survey, index } => [survey.key(), survey.group_name(*index)],
            Candidate::Unlisted { key, .. } => [key, b""],
        }
    }

    fn record(&self, host: &dyn Host, candidate: &Candidate) -> Option<Value> {
        match candidate {
            Candidate::Group { survey, index } => {
                let stats =
                    survey.group(host, *index, Options::WITHOUT_CONSUMERS, Effort::AUDIT)?;
                let figures = Figures::Group(Box::new(stats));
                Some(Row::new(host, &self.request.visibility, survey.key(), figures).to_value())
            }
            Candidate::Unlisted { key, finding } => Some(record! {
                "key" => &key[..],
                "group" => Value::Nil,
                "length" => host.key_info(key)?.length,
                "pending" => Value::Nil,
                "consumer-count" => Value::Nil,
                "del-stall-estimate-ms" => Value::Nil,
                "findings" => Value::array([*finding]),
                "undelivered" => Value::Nil,
                "oldest-age-ms" => Value::Nil,
                "dead-letters" => Value::Nil,
                "memory-estimate" => Value::Nil,
                "dlq" => Value::Nil,
            "capped" => Value::Nil,
            "cap-length" => Value::Nil,
            }),
        }
    }
}
