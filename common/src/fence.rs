//! What a deletion leaves in a stream while it is under way: a fence on a group, or pads beside its groups.

use crate::id::Id;
use crate::records::{ConsumerInfo, GroupInfo};
use crate::text::parse_number;

pub const PAD_PREFIX: &str = "safestream:pad:";
/// A pad counts as having read every entry, so that it holds no trim back. The largest ID is a fence.
pub const PAD_POSITION: Id = Id::new(u64::MAX, u64::MAX - 1);
const LABEL_PREFIX: &str = "safestream:fence:";

pub fn is_fenced(info: &GroupInfo) -> bool {
    info.position == Id::MAX
}

pub fn is_fence_label(consumer: &[u8]) -> bool {
    consumer.starts_with(LABEL_PREFIX.as_bytes())
}

/// The position that a group had before it was fenced. It is kept in the name of an empty consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// When the fence was set. If a group has several labels, the latest one counts.
    pub raised_ms: u64,
    pub position: Id,
    pub entries_read: Option<u64>,
}

impl Label {
    /// `safestream:fence:<raised-ms>:<position>`, then `:<entries-read>` if that is known.
    pub fn name(self) -> Vec<u8> {
        let read = self.entries_read.map(|read| format!(":{read}"));
        let (raised_ms, position) = (self.raised_ms, self.position);
        format!(
            "{LABEL_PREFIX}{raised_ms}:{position}{}",
            read.unwrap_or_default()
        )
        .into_bytes()
    }

    fn parse(name: &[u8]) -> Option<Self> {
        let text = name.strip_prefix(LABEL_PREFIX.as_bytes())?;
        let mut parts = text.splitn(3, |&byte| byte == b':');
        let fence = Self {
            raised_ms: parse_number(parts.next()?)?,
            position: Id::parse(parts.next()?)?,
            entries_read: parts.next().and_then(parse_number),
        };
        (fence.name() == name).then_some(fence)
    }

    pub fn among(consumers: &[ConsumerInfo]) -> Option<Self> {
        let empty = consumers.iter().filter(|consumer| consumer.pending == 0);
        let labels = empty.filter_map(|consumer| Self::parse(&consumer.name));
        labels.max_by_key(|label| label.raised_ms)
    }
}

pub fn is_pad_name(group: &[u8]) -> bool {
    group.starts_with(PAD_PREFIX.as_bytes())
}

pub fn is_pad(info: &GroupInfo) -> bool {
    is_pad_name(&info.name) && info.weight() == 0
}

pub fn without_pads(mut groups: Vec<GroupInfo>) -> Vec<GroupInfo> {
    groups.retain(|info| !is_pad(info));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_gives_its_fence_back_and_no_other_name_gives_one() {
        for entries_read in [None, Some(0), Some(7)] {
            let fence = Label {
                raised_ms: 9,
                position: Id::new(5, u64::MAX),
                entries_read,
            };
            assert_eq!(Label::parse(&fence.name()), Some(fence));
        }
        for name in ["worker", "safestream:fence:9", "safestream:fence:9:5-1:x"] {
            assert_eq!(Label::parse(name.as_bytes()), None, "{name}");
        }
    }
}
