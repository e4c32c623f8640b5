//! Stream entry IDs.

use super::text::parse_number;
use std::fmt;
use std::ops::Deref;

/// The server rejects a longer ID, even one that is only padded with zeros.
const LONGEST_TEXT: usize = 127;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub ms: u64,
    pub seq: u64,
}

impl Id {
    pub const MIN: Id = Id::new(0, 0);
    pub const MAX: Id = Id::new(u64::MAX, u64::MAX);

    /// September 2001, long before there were streams. An earlier ID did not come from a clock.
    pub const FIRST_FROM_A_CLOCK: Id = Id::new(1_000_000_000_000, 0);

    pub const fn new(ms: u64, seq: u64) -> Self {
        Self { ms, seq }
    }

    /// `5-1`, or `5` for `5-0`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        Self::parse_or(text, 0)
    }

    fn parse_or(text: &[u8], missing_seq: u64) -> Option<Self> {
        if text.len() > LONGEST_TEXT {
            return None;
        }
        // The search starts from the end, because the sequence number is the short part.
        match text.iter().rposition(|&byte| byte == b'-') {
            Some(dash) => Some(Self::new(
                parse_number(&text[..dash])?,
                parse_number(&text[dash + 1..])?,
            )),
            None => Some(Self::new(parse_number(text)?, missing_seq)),
        }
    }

    /// The first ID of a range, as `XRANGE` reads it.
    pub fn parse_start(text: &[u8]) -> Option<Self> {
        Self::parse_bound(text, 0, Self::next)
    }

    /// The last ID of a range, as `XRANGE` reads it.
    pub fn parse_end(text: &[u8]) -> Option<Self> {
        Self::parse_bound(text, u64::MAX, Self::previous)
    }

    fn parse_bound(text: &[u8], missing_seq: u64, inward: fn(Id) -> Option<Id>) -> Option<Self> {
        match text {
            b"-" => Some(Self::MIN),
            b"+" => Some(Self::MAX),
            [b'(', id @ ..] => inward(Self::parse_or(id, missing_seq)?),
            id => Self::parse_or(id, missing_seq),
        }
    }

    pub fn next(self) -> Option<Self> {
        u128::from(self).checked_add(1).map(Self::from)
    }

    pub fn previous(self) -> Option<Self> {
        u128::from(self).checked_sub(1).map(Self::from)
    }

    /// How long ago the entry was added, taking its ID for a timestamp.
    pub fn age_ms(self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.ms)
    }

    pub fn text(self) -> IdText {
        let mut text = IdText {
            bytes: [0; 41],
            length: 0,
        };
        let (mut ms, mut seq) = (itoa::Buffer::new(), itoa::Buffer::new());
        for part in [ms.format(self.ms), "-", seq.format(self.seq)] {
            text.bytes[text.length..][..part.len()].copy_from_slice(part.as_bytes());
            text.length += part.len();
        }
        text
    }
}

impl From<Id> for u128 {
    fn from(id: Id) -> Self {
        (u128::from(id.ms) << 64) | u128::from(id.seq)
    }
}

impl From<u128> for Id {
    fn from(number: u128) -> Self {
        Self::new((number >> 64) as u64, number as u64)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.ms, self.seq)
    }
}

/// An ID as a command argument, on the stack.
pub struct IdText {
    bytes: [u8; 41],
    length: usize,
}

impl Deref for IdText {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_as_the_server_reads_them() {
        assert_eq!(Id::parse_start(b"5"), Some(Id::new(5, 0)));
        assert_eq!(Id::parse_end(b"5"), Some(Id::new(5, u64::MAX)));
        assert_eq!(Id::parse_start(b"(5-1"), Some(Id::new(5, 2)));
        assert_eq!(Id::parse_end(b"(5-0"), Some(Id::new(4, u64::MAX)));
        assert_eq!(Id::parse_end(b"(0-0"), None);
        assert_eq!(Id::parse_start(b"(-"), None);
    }

    #[test]
    fn malformed_ids_are_refused() {
        for bad in [
            "",
            "-",
            "1-",
            "-1",
            "1-2-3",
            "1-*",
            "$",
            "18446744073709551616",
        ] {
            assert_eq!(Id::parse(bad.as_bytes()), None, "{bad}");
        }
    }

    #[test]
    fn the_largest_id_fits_its_text() {
        assert_eq!(Id::parse(&Id::MAX.text()), Some(Id::MAX));
        assert_eq!(Id::MAX.next(), None);
    }
}
