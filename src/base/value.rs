//! What a command answers, independent of the protocol version.

use super::id::Id;

pub type Bytes = Vec<u8>;

/// A list of byte strings in two allocations, for entry fields and other long flat lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Strings {
    bytes: Bytes,
    ends: Vec<usize>,
}

impl Strings {
    pub fn with_capacity(strings: usize, bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            ends: Vec::with_capacity(strings),
        }
    }

    pub fn push(&mut self, string: &[u8]) {
        self.push_joined(&[string]);
    }

    /// Appends one string made of `parts`.
    pub fn push_joined(&mut self, parts: &[&[u8]]) {
        for part in parts {
            self.bytes.extend_from_slice(part);
        }
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The cost of copying the list: its bytes, plus a little for each string, since even an empty
    /// one takes work.
    pub fn weight(&self) -> usize {
        self.bytes.len() + 64 * self.len()
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let end = *self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        Some(&self.bytes[start..end])
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends
            .iter()
            .map(move |&end| &self.bytes[std::mem::replace(&mut start, end)..end])
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Nil,
    /// RESP2 has a second nil, which the native stream commands use.
    NilArray,
    Integer(i64),
    Bytes(Bytes),
    Id(Id),
    /// One line of `HELP`.
    Status(String),
    /// Text for a person: a verbatim string in RESP3.
    Report(String),
    Array(Vec<Value>),
    /// A flat array in both protocols.
    Strings(Strings),
    /// Fixed names in a fixed order.
    Record(Vec<(&'static str, Value)>),
    /// Names that come from data.
    Map(Vec<(Bytes, Value)>),
    /// Alternating names and values.
    StringMap(Strings),
    /// The reply of `XREADGROUP`: a map in RESP3, and an array of pairs in RESP2.
    ByStream(Vec<(Bytes, Value)>),
}

impl Value {
    pub fn array<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Self {
        Value::Array(items.into_iter().map(Into::into).collect())
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Value::Integer(i64::try_from(number).unwrap_or(i64::MAX))
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Value::Integer(flag.into())
    }
}

impl From<&[u8]> for Value {
    fn from(bytes: &[u8]) -> Self {
        Value::Bytes(bytes.to_vec())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<Id> for Value {
    fn from(id: Id) -> Self {
        Value::Id(id)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Nil, Into::into)
    }
}

/// Builds a [`Value::Record`] from `"name" => value` pairs.
macro_rules! record {
    ($($name:literal => $value:expr),* $(,)?) => {
        $crate::base::value::Value::Record(vec![$(($name, $crate::base::value::Value::from($value))),*])
    };
}
pub(crate) use record;
