//! Fences a group that is being deleted: its position is set to the largest ID, so it gets no new
//! deliveries.
//!
//! The group's true position is saved twice: in the job's stored form, and in the name of an empty
//! consumer, the fence's label. The label stays with the stream if that is copied or migrated
//! without its job.

use super::bare_request_key;
use crate::base::error::Result;
use crate::base::settings;
use crate::base::value::Bytes;
use crate::stored::{self, Fields};
use crate::stream::{Group, GroupInfo, Id};
use safestream_common::fence::Label;
pub use safestream_common::fence::{is_fence_label, is_fenced};

/// The form of the job that raises fences.
pub const DELETION_FORM: &str = "safedel-group";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence(Label);

impl Fence {
    /// The one that the group had before.
    pub fn position(self) -> Id {
        self.0.position
    }

    pub fn raise(group: Group, info: &GroupInfo, now_ms: u64) -> Result<Self> {
        let mut label = Label {
            raised_ms: now_ms,
            position: info.position,
            entries_read: info.entries_read,
        };
        if let Some(earlier) = Self::from_label(group, info)? {
            earlier.remove_label(group)?;
            label = Label {
                raised_ms: now_ms,
                ..earlier.0
            };
        }
        group.manage("CREATECONSUMER", &[&label.name()])?;
        group.manage("SETID", &[&Id::MAX.text()])?;
        Ok(Self(label))
    }

    pub fn lift(self, group: Group) -> Result<()> {
        let position = self.0.position.text();
        match self.0.entries_read {
            Some(read) => group.manage(
                "SETID",
                &[&position, b"ENTRIESREAD", read.to_string().as_bytes()],
            ),
            None => group.manage("SETID", &[&position]),
        }?;
        self.remove_label(group)
    }

    pub fn remove_label(self, group: Group) -> Result<()> {
        group.manage("DELCONSUMER", &[&self.0.name()]).map(drop)
    }

    /// `None` if the group is not fenced, has no label, or has too many consumers to list.
    pub fn from_label(group: Group, info: &GroupInfo) -> Result<Option<Self>> {
        // The label itself may be the one consumer over the limit.
        if !is_fenced(info) || !(1..=settings::MAX_CONSUMERS.get() + 1).contains(&info.consumers) {
            return Ok(None);
        }
        Ok(Label::among(&group.consumers()?).map(Self))
    }

    pub fn store(self, fields: &mut Fields) {
        fields.put_ids("saved-id", [self.0.position]);
        fields.put_number("saved-entries-read", self.0.entries_read);
    }

    pub fn restore(fields: &Fields) -> Result<Self> {
        Ok(Self(Label {
            raised_ms: fields.number("started-ms")?,
            position: fields.id("saved-id")?,
            entries_read: fields.optional_number("saved-entries-read")?,
        }))
    }
}

/// Where the deletion of `group` is stored while it runs.
pub fn deletion_key(group: Group) -> Bytes {
    bare_request_key(DELETION_FORM, group.into())
}

/// Whether the group's deletion is stored. This reads the key, not memory, so it works on a replica
/// too.
pub fn has_deletion_job(group: Group) -> bool {
    group.stream.host.key_info(&deletion_key(group)).is_some()
}

/// The last ID that was really delivered to the group. `None` if it is fenced and has no stored
/// job.
pub fn true_position(group: Group, info: &GroupInfo) -> Option<Id> {
    if !is_fenced(info) {
        return Some(info.position);
    }
    let fields = stored::read(group.stream.host, &deletion_key(group)).ok()??;
    // Every version of the form has this field: operators use it to lift a fence by hand.
    fields.id("saved-id").ok()
}
