//! Reads RESP2 replies in place.

use super::error::Error;
use super::id::Id;
use super::text::parse_number;

/// No reply that the module asks for nests deeper.
const MAX_DEPTH: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Error::new("the server gave a reply that safestream does not understand")
    }
}

type Read<T> = Result<T, Malformed>;

#[derive(Clone)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(reply: &'a [u8]) -> Self {
        Self(reply)
    }

    /// The text of a reply that is an error.
    pub fn error(&self) -> Option<&'a [u8]> {
        Some(self.0.strip_prefix(b"-")?.trim_ascii_end())
    }

    /// A line of `marker` and a number, which is `None` for -1.
    #[inline(always)]
    fn header(&mut self, marker: u8) -> Read<Option<u64>> {
        // A fast path: most of these numbers are lengths and counts of one or two digits.
        let (number, rest) = match *self.0 {
            [first, ones @ b'0'..=b'9', b'\r', _, ref rest @ ..] if first == marker => {
                (ones - b'0', rest)
            }
            [
                first,
                tens @ b'0'..=b'9',
                ones @ b'0'..=b'9',
                b'\r',
                _,
                ref rest @ ..,
            ] if first == marker => ((tens - b'0') * 10 + (ones - b'0'), rest),
            _ => return self.long_header(marker),
        };
        self.0 = rest;
        Ok(Some(number.into()))
    }

    #[inline]
    fn long_header(&mut self, marker: u8) -> Read<Option<u64>> {
        let rest = match self.0 {
            [first, b'-', b'1', b'\r', b'\n', rest @ ..] if *first == marker => {
                self.0 = rest;
                return Ok(None);
            }
            [first, rest @ ..] if *first == marker => rest,
            _ => return Err(Malformed),
        };
        // Nineteen digits hold any reply integer and cannot overflow.
        let mut number = 0;
        for (index, &byte) in rest.iter().enumerate().take(20) {
            match byte {
                b'0'..=b'9' if index < 19 => number = number * 10 + u64::from(byte - b'0'),
                b'\r' if index > 0 => {
                    self.0 = rest.get(index + 2..).ok_or(Malformed)?;
                    return Ok(Some(number));
                }
                _ => break,
            }
        }
        Err(Malformed)
    }

    #[inline]
    pub fn array(&mut self) -> Read<usize> {
        let length = self.header(b'*')?.unwrap_or(0) as usize;
        // Callers reserve memory by this length, so it must not exceed the bytes that are left.
        if length > self.0.len() {
            Err(Malformed)
        } else {
            Ok(length)
        }
    }

    /// Steps over a nil array, as either protocol writes it, and answers whether there was one.
    #[inline]
    pub fn skip_nil(&mut self) -> bool {
        let rest = (self.0.strip_prefix(b"*-1\r\n")).or_else(|| self.0.strip_prefix(b"_\r\n"));
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    /// The number of pairs, if a RESP3 map begins here.
    #[inline]
    pub fn map(&mut self) -> Read<Option<usize>> {
        match self.0.first() {
            Some(b'%') => Ok(self.header(b'%')?.map(|pairs| pairs as usize)),
            _ => Ok(None),
        }
    }

    #[inline]
    pub fn count(&mut self) -> Read<u64> {
        self.header(b':')?.ok_or(Malformed)
    }

    /// An unsigned count that the server prints as signed, so that from 2^63 it looks negative.
    #[inline]
    pub fn wrapping_count(&mut self) -> Read<u64> {
        match self.0 {
            [b':', b'-', ..] => self.integer().map(i64::cast_unsigned),
            _ => self.count(),
        }
    }

    pub fn integer(&mut self) -> Read<i64> {
        let digits = std::str::from_utf8(self.line()?).map_err(|_| Malformed)?;
        digits.parse().map_err(|_| Malformed)
    }

    /// A count where the server writes -1 for "none".
    #[inline]
    pub fn optional_count(&mut self) -> Read<Option<u64>> {
        self.header(b':')
    }

    #[inline]
    pub fn optional_bytes(&mut self) -> Read<Option<&'a [u8]>> {
        let Some(length) = self.header(b'$')? else {
            return Ok(None);
        };
        let (bytes, rest) = self.0.split_at_checked(length as usize).ok_or(Malformed)?;
        self.0 = rest.get(2..).ok_or(Malformed)?;
        Ok(Some(bytes))
    }

    #[inline]
    pub fn bytes(&mut self) -> Read<&'a [u8]> {
        self.optional_bytes()?.ok_or(Malformed)
    }

    pub fn id(&mut self) -> Read<Id> {
        Id::parse(self.bytes()?).ok_or(Malformed)
    }

    /// An array of strings.
    pub fn strings(&mut self) -> Read<Vec<&'a [u8]>> {
        (0..self.array()?).map(|_| self.bytes()).collect()
    }

    /// Visits a flat array of names and values, without building a tree. It stops at the first
    /// value that is an array, and then leaves the reader in the middle of the reply.
    #[inline]
    pub fn scalar_fields(
        &mut self,
        mut visit: impl FnMut(&[u8], Node<'a>) -> Read<()>,
    ) -> Read<()> {
        for _ in 0..self.array()? / 2 {
            let name = self.bytes()?;
            if self.0.first() == Some(&b'*') {
                break;
            }
            visit(name, self.node(0)?)?;
        }
        Ok(())
    }

    /// Any reply as a tree, for the calls that are not in a hot loop.
    pub fn any(&mut self) -> Read<Node<'a>> {
        self.node(MAX_DEPTH)
    }

    fn node(&mut self, depth: usize) -> Read<Node<'a>> {
        match self.0.first() {
            Some(b'$') => Ok(self.optional_bytes()?.map_or(Node::Nil, Node::Bytes)),
            Some(b'+') => self.line().map(Node::Bytes),
            Some(b':') => self
                .wrapping_count()
                .map(|count| Node::Integer(count.cast_signed())),

            Some(b'*') if depth > 0 => {
                let length = self.array()?;
                let mut items = Vec::with_capacity(length.min(64));
                for _ in 0..length {
                    items.push(self.node(depth - 1)?);
                }
                Ok(Node::Array(items))
            }
            _ => Err(Malformed),
        }
    }

    fn line(&mut self) -> Read<&'a [u8]> {
        let end = self
            .0
            .iter()
            .position(|&byte| byte == b'\r')
            .ok_or(Malformed)?;
        let line = self.0.get(1..end).ok_or(Malformed)?;
        self.0 = self.0.get(end + 2..).ok_or(Malformed)?;
        Ok(line)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Node<'a> {
    Nil,
    Integer(i64),
    Bytes(&'a [u8]),
    Array(Vec<Node<'a>>),
}

impl<'a> Node<'a> {
    pub fn items(&self) -> &[Node<'a>] {
        match self {
            Node::Array(items) => items,
            _ => &[],
        }
    }

    /// The value after `name` in a flat name/value array. Fields differ between servers, so
    /// nothing is read by position.
    pub fn field(&self, name: &str) -> &Node<'a> {
        self.items()
            .chunks_exact(2)
            .find(|pair| pair[0] == Node::Bytes(name.as_bytes()))
            .map_or(&Node::Nil, |pair| &pair[1])
    }

    pub fn bytes(&self) -> Read<&'a [u8]> {
        match self {
            Node::Bytes(bytes) => Ok(bytes),
            _ => Err(Malformed),
        }
    }

    pub fn count(&self) -> Read<u64> {
        match self {
            Node::Integer(number) => u64::try_from(*number).map_err(|_| Malformed),
            Node::Bytes(digits) => parse_number(digits).ok_or(Malformed),
            _ => Err(Malformed),
        }
    }

    pub fn id(&self) -> Read<Id> {
        Id::parse(self.bytes()?).ok_or(Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROUP: &[u8] = b"*6\r\n$4\r\nname\r\n$3\r\na\r\n\r\n$3\r\nlag\r\n$-1\r\n+n\r\n:-7\r\n";

    #[test]
    fn fields_are_found_by_name_and_strings_may_hold_line_ends() {
        let node = Reader::new(GROUP).any().unwrap();
        assert_eq!(node.field("name").bytes(), Ok(&b"a\r\n"[..]));
        assert_eq!(node.field("lag"), &Node::Nil);
        assert_eq!(node.field("n"), &Node::Integer(-7));
    }

    #[test]
    fn every_truncation_is_an_error() {
        for length in 0..GROUP.len() {
            assert_eq!(Reader::new(&GROUP[..length]).any(), Err(Malformed));
        }
    }

    #[test]
    fn counts_cover_the_servers_whole_range() {
        assert_eq!(
            Reader::new(b":9223372036854775807\r\n").count(),
            Ok(i64::MAX as u64)
        );
        assert_eq!(Reader::new(b":-1\r\n").optional_count(), Ok(None));
        assert_eq!(
            Reader::new(b":-9223372036854775808\r\n").wrapping_count(),
            Ok(1 << 63)
        );
        assert_eq!(
            Reader::new(b":99999999999999999999\r\n").count(),
            Err(Malformed)
        );
    }
}
