//! The last thing that a job has dropped. Nobody watches a stored job's stream until the job is picked
//! up, so finding this back is the sign that a backup has taken the stream's place meanwhile.

use crate::base::error::{Code, Result};
use crate::host::Host;
use crate::stored::Fields;
use crate::stream::{Id, Stream};
use crate::work::Subject;
use std::ops::RangeInclusive;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dropped {
    /// The stream has no entry with one of these IDs, and gives no new entry such an ID.
    Entries(RangeInclusive<Id>),
    /// A rewound group can deliver it again. That looks the same as a backup whose entry has been
    /// claimed since, so it stops the job too.
    Pending(Id),
}

impl Dropped {
    // An older release may ignore these fields safely: it then only lacks the check.
    pub(super) fn store(&self, fields: &mut Fields) {
        match self {
            Self::Entries(ids) => fields.put_range("dropped-entries", Some(ids.clone())),
            Self::Pending(id) => fields.put_ids("dropped-pending", [*id]),
        }
    }

    pub(super) fn load(fields: &Fields) -> Result<Option<Self>> {
        if fields.optional("dropped-entries").is_some() {
            return Ok(fields.range("dropped-entries")?.map(Self::Entries));
        }
        (fields.optional("dropped-pending"))
            .map(|_| fields.id("dropped-pending").map(Self::Pending))
            .transpose()
    }

    pub(super) fn is_back(&self, host: &dyn Host, subject: Subject) -> Result<bool> {
        let stream = Stream::new(host, subject.key);
        match (self, subject.group) {
            (Self::Entries(ids), _) => Ok(stream.first_in(ids.clone()).is_some()),
            (&Self::Pending(id), Some(group)) => match stream.group(group).first_pending(id..=id) {
                // The job finds that out itself, and says so.
                Err(error) if error.is(Code::NoGroup) || error.is(Code::WrongType) => Ok(false),
                found => Ok(found?.is_some()),
            },
            (Self::Pending(_), None) => Ok(false),
        }
    }
}
