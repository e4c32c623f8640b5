//! A group that is being deleted is fenced: its position is the largest ID, so it gets no new
//! deliveries. Its true position is in the job's stored form.

use super::{DeleteGroup, Safeguards};
use crate::error::Result;
use crate::jobs::state_key;
use crate::stored::{self, Fields};
use crate::stream::{Group, GroupInfo, Id};

pub fn is_fenced(info: &GroupInfo) -> bool {
    info.position == Id::MAX
}

/// Where a fenced group stood.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fence {
    position: Id,
    entries_read: Option<u64>,
}

impl Fence {
    pub fn raise(group: Group, info: &GroupInfo) -> Result<Self> {
        group.manage("SETID", &[&Id::MAX.text()])?;
        Ok(Self {
            position: info.position,
            entries_read: info.entries_read,
        })
    }

    pub fn lift(self, group: Group) -> Result<()> {
        let position = self.position.text();
        match self.entries_read {
            Some(read) => group.manage(
                "SETID",
                &[&position, b"ENTRIESREAD", read.to_string().as_bytes()],
            ),
            None => group.manage("SETID", &[&position]),
        }
        .map(drop)
    }

    pub fn store(self, fields: &mut Fields) {
        fields.put_ids("saved-id", [self.position]);
        fields.put_number("saved-entries-read", self.entries_read);
    }

    pub fn restore(fields: &Fields) -> Result<Self> {
        Ok(Self {
            position: fields.id("saved-id")?,
            entries_read: fields.optional_number("saved-entries-read")?,
        })
    }
}

/// The last ID that the group has really been given. `None` for a fence that no job accounts
/// for, as on a copy of the stream. It reads the stored form, so it holds on a replica too.
pub fn true_position(group: Group, info: &GroupInfo) -> Option<Id> {
    if !is_fenced(info) {
        return Some(info.position);
    }
    let deletion = DeleteGroup::new(group.into(), Safeguards::default());
    let fields = stored::load(group.stream.host, &state_key(&deletion)).ok()??;
    Some(Fence::restore(&fields).ok()?.position)
}
