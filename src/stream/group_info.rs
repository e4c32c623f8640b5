//! What the server tells of groups and consumers.

use super::Id;
use crate::base::resp::{Malformed, Reader};
use crate::base::value::Bytes;

/// One row of `XINFO GROUPS`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupInfo {
    pub name: Bytes,
    pub consumers: u64,
    pub pending: u64,
    /// The last ID delivered.
    pub position: Id,
    pub entries_read: Option<u64>,
    /// A hint only: trims, deletions and replication can all leave it wrong.
    pub lag: Option<u64>,
    /// The name of a field that a later server has added.
    pub unknown_field: Option<Bytes>,
}

impl GroupInfo {
    pub(super) fn read(reply: &mut Reader) -> Result<Self, Malformed> {
        let mut info = Self::default();
        for _ in 0..reply.array()? / 2 {
            let (name, value) = (reply.bytes()?, reply.any()?);
            match name {
                b"name" => info.name = value.bytes()?.to_vec(),
                b"consumers" => info.consumers = value.count()?,
                b"pending" => info.pending = value.count()?,
                b"last-delivered-id" => info.position = value.id()?,
                b"entries-read" => info.entries_read = value.count().ok(),
                b"lag" => info.lag = value.count().ok(),
                _ => info.unknown_field = Some(name.to_vec()),
            }
        }
        Ok(info)
    }

    /// The objects that destroying the group frees one by one.
    pub fn weight(&self) -> u64 {
        self.pending + self.consumers
    }

    pub fn size(&self) -> GroupSize {
        GroupSize {
            pending: self.pending,
            consumers: Some(self.consumers),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct GroupSize {
    pub pending: u64,
    /// `None` unless the stream's groups were listed: only `XINFO GROUPS` counts consumers.
    pub consumers: Option<u64>,
}

impl GroupSize {
    /// Whether the group is known to have no more consumers than this.
    pub fn has_at_most(self, consumers: u64) -> bool {
        self.consumers.is_some_and(|count| count <= consumers)
    }
}

/// One row of `XINFO CONSUMERS`.
#[derive(Clone, Debug, Default)]
pub struct ConsumerInfo {
    pub name: Bytes,
    pub pending: u64,
    /// Since the consumer was last seen. Before 7.2 an empty poll does not count.
    pub idle_ms: u64,
}

impl ConsumerInfo {
    pub(super) fn read(reply: &mut Reader) -> Result<Self, Malformed> {
        let mut info = Self::default();
        reply.scalar_fields(|name, value| {
            match name {
                b"name" => info.name = value.bytes()?.to_vec(),
                b"pending" => info.pending = value.count()?,
                b"idle" => info.idle_ms = value.count().unwrap_or(0),
                _ => {}
            }
            Ok(())
        })?;
        Ok(info)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_of_a_later_server_is_noted_whatever_its_value() {
        for value in [":3\r\n", "*2\r\n:1\r\n*0\r\n"] {
            let row = format!("*4\r\n$5\r\nlater\r\n{value}$7\r\npending\r\n:9\r\n");
            let info = GroupInfo::read(&mut Reader::new(row.as_bytes())).unwrap();
            assert_eq!(
                (info.pending, info.unknown_field),
                (9, Some(b"later".to_vec()))
            );
        }
    }
}
