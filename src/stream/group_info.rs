//! The rows of `XINFO GROUPS` and `XINFO CONSUMERS`.

use super::{ConsumerInfo, GroupInfo};
use crate::base::resp::{Malformed, Reader};

pub(super) fn read_group(reply: &mut Reader) -> Result<GroupInfo, Malformed> {
    let mut info = GroupInfo::default();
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

pub(super) fn read_consumer(reply: &mut Reader) -> Result<ConsumerInfo, Malformed> {
    let mut info = ConsumerInfo::default();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_of_a_later_server_is_noted_whatever_its_value() {
        for value in [":3\r\n", "*2\r\n:1\r\n*0\r\n"] {
            let row = format!("*4\r\n$5\r\nlater\r\n{value}$7\r\npending\r\n:9\r\n");
            let info = read_group(&mut Reader::new(row.as_bytes())).unwrap();
            assert_eq!(
                (info.pending, info.unknown_field),
                (9, Some(b"later".to_vec()))
            );
        }
    }
}
