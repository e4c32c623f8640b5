//! Fences a group that is being deleted: its position is set to the largest ID, so it gets no new
//! deliveries.
//!
//! The group's true position is saved twice: in the job's stored form, and in the name of an empty
//! consumer, the fence's label. The label stays with the stream if that is copied or migrated
//! without its job.

use super::bare_request_key;
use crate::base::error::Result;
use crate::base::settings;
use crate::base::text::parse_number;
use crate::base::value::Bytes;
use crate::stored::{self, Fields};
use crate::stream::{Group, GroupInfo, Id};

/// The form of the job that raises fences.
pub const DELETION_FORM: &str = "safedel-group";
const LABEL_PREFIX: &str = "safestream:fence:";

pub fn is_fenced(info: &GroupInfo) -> bool {
    info.position == Id::MAX
}

pub fn is_fence_label(consumer: &[u8]) -> bool {
    consumer.starts_with(LABEL_PREFIX.as_bytes())
}

/// The position that a group had before it was fenced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    /// When the fence was set. If a group has several labels, the latest one counts.
    raised_ms: u64,
    pub position: Id,
    entries_read: Option<u64>,
}

impl Fence {
    pub fn raise(group: Group, info: &GroupInfo, now_ms: u64) -> Result<Self> {
        let mut fence = Self {
            raised_ms: now_ms,
            position: info.position,
            entries_read: info.entries_read,
        };
        if let Some(earlier) = Self::from_label(group, info)? {
            earlier.remove_label(group)?;
            fence = Self {
                raised_ms: now_ms,
                ..earlier
            };
        }
        group.manage("CREATECONSUMER", &[&fence.label()])?;
        group.manage("SETID", &[&Id::MAX.text()])?;
        Ok(fence)
    }

    pub fn lift(self, group: Group) -> Result<()> {
        let position = self.position.text();
        match self.entries_read {
            Some(read) => group.manage(
                "SETID",
                &[&position, b"ENTRIESREAD", read.to_string().as_bytes()],
            ),
            None => group.manage("SETID", &[&position]),
        }?;
        self.remove_label(group)
    }

    pub fn remove_label(self, group: Group) -> Result<()> {
        group.manage("DELCONSUMER", &[&self.label()]).map(drop)
    }

    /// `safestream:fence:<raised-ms>:<position>`, then `:<entries-read>` if that is known.
    fn label(self) -> Bytes {
        let read = self.entries_read.map(|read| format!(":{read}"));
        let (raised_ms, position) = (self.raised_ms, self.position);
        format!(
            "{LABEL_PREFIX}{raised_ms}:{position}{}",
            read.unwrap_or_default()
        )
        .into_bytes()
    }

    fn parse_label(name: &[u8]) -> Option<Self> {
        let text = name.strip_prefix(LABEL_PREFIX.as_bytes())?;
        let mut parts = text.splitn(3, |&byte| byte == b':');
        let fence = Self {
            raised_ms: parse_number(parts.next()?)?,
            position: Id::parse(parts.next()?)?,
            entries_read: parts.next().and_then(parse_number),
        };
        (fence.label() == name).then_some(fence)
    }

    /// `None` if the group is not fenced, has no label, or has too many consumers to list.
    pub fn from_label(group: Group, info: &GroupInfo) -> Result<Option<Self>> {
        // The label itself may be the one consumer over the limit.
        if !is_fenced(info) || !(1..=settings::MAX_CONSUMERS.get() + 1).contains(&info.consumers) {
            return Ok(None);
        }
        let consumers = group.consumers()?;
        let empty = consumers.iter().filter(|consumer| consumer.pending == 0);
        let fences = empty.filter_map(|consumer| Self::parse_label(&consumer.name));
        Ok(fences.max_by_key(|fence| fence.raised_ms))
    }

    pub fn store(self, fields: &mut Fields) {
        fields.put_ids("saved-id", [self.position]);
        fields.put_number("saved-entries-read", self.entries_read);
    }

    pub fn restore(fields: &Fields) -> Result<Self> {
        Ok(Self {
            raised_ms: fields.number("started-ms")?,
            position: fields.id("saved-id")?,
            entries_read: fields.optional_number("saved-entries-read")?,
        })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_gives_its_fence_back_and_no_other_name_gives_one() {
        for entries_read in [None, Some(0), Some(7)] {
            let fence = Fence {
                raised_ms: 9,
                position: Id::new(5, u64::MAX),
                entries_read,
            };
            assert_eq!(Fence::parse_label(&fence.label()), Some(fence));
        }
        for name in ["worker", "safestream:fence:9", "safestream:fence:9:5-1:x"] {
            assert_eq!(Fence::parse_label(name.as_bytes()), None, "{name}");
        }
    }
}
