//! The last thing that a job has dropped. Nobody watches a stored job's stream until the job is picked
//! up, so finding this back is the sign that a backup has taken the stream's place meanwhile.

use crate::base::error::{Code, Result};
use crate::host::Host;
use crate::stored::Fields;
use crate::stream::{Id, Row, Stream};
use crate::work::Subject;
use std::ops::RangeInclusive;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dropped {
    /// The stream has no entry with one of these IDs, and gives no new entry such an ID.
    Entries(RangeInclusive<Id>),
    /// A group that is rewound delivers the ID again, but later than `at_ms`.
    Pending { id: Id, at_ms: u64 },
}

impl Dropped {
    pub fn pending(row: &Row, at_ms: u64) -> Self {
        Self::Pending { id: row.id, at_ms }
    }

    // An older release may ignore these fields safely: it then only lacks the check.
    pub(super) fn store(&self, fields: &mut Fields) {
        match self {
            Self::Entries(ids) => fields.put_range("dropped-entries", Some(ids.clone())),
            Self::Pending { id, at_ms } => {
                fields.put_ids("dropped-pending", [*id]);
                fields.put_number("dropped-ms", *at_ms);
            }
        }
    }

    pub(super) fn load(fields: &Fields) -> Result<Option<Self>> {
        if fields.optional("dropped-entries").is_some() {
            return Ok(fields.range("dropped-entries")?.map(Self::Entries));
        }
        let Some(at_ms) = fields.optional_number("dropped-ms")? else {
            return Ok(None);
        };
        let id = fields.id("dropped-pending")?;
        Ok(Some(Self::Pending { id, at_ms }))
    }

    pub(super) fn is_back(&self, host: &dyn Host, subject: Subject) -> Result<bool> {
        let stream = Stream::new(host, subject.key);
        match (self, subject.group) {
            (Self::Entries(ids), _) => Ok(stream.first_in(ids.clone()).is_some()),
            (&Self::Pending { id, at_ms }, Some(group)) => {
                let now_ms = host.now_ms();
                let is_old = |row: &Row| row.delivered_ms(now_ms) <= Some(at_ms);
                let found =
                    (stream.group(group)).peek(id..=id, 1, None, |rows| rows.iter().any(is_old));
                match found {
                    // The job finds that out itself, and says so.
                    Err(error) if error.is(Code::NoGroup) || error.is(Code::WrongType) => Ok(false),
                    found => found,
                }
            }
            (Self::Pending { .. }, None) => Ok(false),
        }
    }
}
