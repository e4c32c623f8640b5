//! Replies in RESP2, where a record is a flat array of names and values.

use redis::Value;
use safestream_common::id::Id;
use serde_json::{Map, json};

use crate::bytes::Bytes;

/// The fields of the module's records that map names from the data to counts.
const COUNTS_BY_NAME: [&str; 5] = [
    "skipped-because",
    "by-reason",
    "by-source",
    "by-group",
    "by-category",
];

#[derive(Clone)]
pub enum Reply {
    Nil,
    Number(i64),
    Bytes(Bytes),
    List(Vec<Reply>),
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        match value {
            Value::Int(number) => Self::Number(number),
            Value::BulkString(bytes) => Self::Bytes(Bytes(bytes)),
            Value::SimpleString(text) => Self::Bytes(text.into()),
            Value::Okay => "OK".into(),
            Value::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            _ => Self::Nil,
        }
    }
}

impl From<u64> for Reply {
    fn from(number: u64) -> Self {
        Self::Number(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<&[u8]> for Reply {
    fn from(bytes: &[u8]) -> Self {
        Self::Bytes(Bytes(bytes.into()))
    }
}

impl From<&str> for Reply {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl<T: Into<Reply>> From<Option<T>> for Reply {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Into::into)
    }
}

impl Reply {
    /// A record as the module would answer it.
    pub fn of_fields<'a>(fields: impl IntoIterator<Item = (&'a str, Reply)>) -> Self {
        Self::List(
            fields
                .into_iter()
                .flat_map(|(name, value)| [name.into(), value])
                .collect(),
        )
    }

    pub fn id(&self) -> Option<Id> {
        Id::parse(&self.bytes()?.0)
    }

    pub fn bytes(&self) -> Option<&Bytes> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// For what the server writes itself. It is not yet safe to print.
    pub fn text(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes()?.0).into_owned())
    }

    pub fn number(&self) -> Option<u64> {
        match self {
            Self::Number(number) => u64::try_from(*number).ok(),
            _ => self.text()?.parse().ok(),
        }
    }

    pub fn items(&self) -> &[Reply] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }

    pub fn item(&self, index: usize) -> &Reply {
        self.items().get(index).unwrap_or(&Self::Nil)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&Bytes, &Reply)> {
        let pairs = self.items().chunks_exact(2);
        pairs.filter_map(|pair| Some((pair[0].bytes()?, &pair[1])))
    }

    pub fn record(&self) -> Record<'_> {
        Record(self)
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.items().iter().map(Record)
    }

    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    /// The bytes in its strings, and the number of its values.
    pub fn size(&self) -> (usize, usize) {
        let own = (self.bytes().map_or(0, |bytes| bytes.0.len()), 1);
        let parts = self.items().iter().map(Self::size);
        parts.fold(own, |sum, part| (sum.0 + part.0, sum.1 + part.1))
    }

    fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Nil => json!(null),
            Self::Number(number) => json!(number),
            Self::Bytes(bytes) => json!(bytes),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
        }
    }
}

/// A field that is absent reads as nil.
#[derive(Clone, Copy)]
pub struct Record<'a>(&'a Reply);

impl<'a> Record<'a> {
    pub fn get(&self, name: &str) -> &'a Reply {
        let found = self.0.pairs().find(|(field, _)| field.0 == name.as_bytes());
        found.map_or(&Reply::Nil, |(_, value)| value)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name).number()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.number(name) == Some(1)
    }

    pub fn bytes(&self, name: &str) -> Option<Bytes> {
        self.get(name).bytes().cloned()
    }

    /// A name that the record always has.
    pub fn name(&self, field: &str) -> Bytes {
        self.bytes(field).unwrap_or_default()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).text()
    }

    pub fn texts(&self, name: &str) -> Vec<String> {
        self.get(name)
            .items()
            .iter()
            .filter_map(Reply::text)
            .collect()
    }

    pub fn to_json(self) -> Map<String, serde_json::Value> {
        let field = |(name, value): (&Bytes, &Reply)| {
            let name = name.as_prose();
            let counted =
                |(name, count): (&Bytes, &Reply)| json!({"name": name, "count": count.number()});
            let value = match COUNTS_BY_NAME.contains(&name.as_str()) {
                true => value.pairs().map(counted).collect(),
                false => value.to_json(),
            };
            (name, value)
        };
        self.0.pairs().map(field).collect()
    }
}
