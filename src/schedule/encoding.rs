//! The bytes of a stored schedule.

use crate::base::text::parse_number;
use crate::base::value::Bytes;
use std::fmt;

/// A time takes six bytes, which last until the year 10889.
const LAST_MS: u64 = (1 << 48) - 1;

/// A message's place in its schedule. Its bytes sort as it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub due_ms: u64,
    /// Keeps the messages for one time in the order in which they were scheduled.
    pub number: u64,
}

impl Position {
    pub(super) fn before(self, rest: &[u8]) -> Bytes {
        let due_ms = self.due_ms.min(LAST_MS).to_be_bytes();
        [&due_ms[2..], &self.number.to_be_bytes(), rest].concat()
    }

    /// The reverse of [`Position::before`].
    pub(super) fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (due_ms, rest) = bytes.split_first_chunk::<6>()?;
        let (number, rest) = rest.split_first_chunk()?;
        let position = Self {
            due_ms: due_ms.iter().fold(0, |ms, &byte| ms << 8 | u64::from(byte)),
            number: u64::from_be_bytes(*number),
        };
        Some((position, rest))
    }

    pub fn from_cursor(text: &[u8]) -> Option<Self> {
        if text == b"0" {
            return Some(Self::default());
        }
        let dash = text.iter().position(|&byte| byte == b'-')?;
        Some(Self {
            due_ms: parse_number(&text[..dash])?,
            number: parse_number(&text[dash + 1..])?,
        })
    }
}

/// As a cursor.
impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self == Self::default() {
            true => write!(out, "0"),
            false => write!(out, "{}-{}", self.due_ms, self.number),
        }
    }
}

/// Appends each string after its length. The server has none of 4 GiB.
pub fn pack(mut bytes: Bytes, strings: &[&[u8]]) -> Bytes {
    for string in strings {
        bytes.extend((string.len() as u32).to_be_bytes());
        bytes.extend(*string);
    }
    bytes
}

pub fn unpack(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut strings = Vec::new();
    while !bytes.is_empty() {
        let (length, rest) = bytes.split_first_chunk()?;
        let (string, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        strings.push(string);
        bytes = rest;
    }
    Some(strings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_sort_as_bytes_and_a_cut_record_is_not_taken_for_a_shorter_one() {
        let [early, late] =
            [(255, 256), (256, 0)].map(|(due_ms, number)| Position { due_ms, number });
        assert!(early.before(b"z") < late.before(b"a"));
        assert_eq!(
            Position::from_cursor(early.to_string().as_bytes()),
            Some(early)
        );

        let record = pack(early.before(b""), &[b"", b"value"]);
        let (position, fields) = Position::split(&record).unwrap();
        assert_eq!(
            (position, unpack(fields)),
            (early, Some(vec![&b""[..], b"value"]))
        );
        assert_eq!(unpack(&fields[..fields.len() - 1]), None);
    }
}
