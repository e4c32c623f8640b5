//! Replies, read the same way in RESP2 and RESP3.

use std::fmt;
use std::ops::Index;

use redis::Value;

use crate::Id;

/// A reply. `reply[0]` is an element and `reply["name"]` a record's field; it compares with integers and strings.
#[derive(Clone, PartialEq)]
pub enum Reply {
    Nil,
    Int(i64),
    Double(f64),
    Bool(bool),
    /// A bulk or verbatim string.
    Bytes(Vec<u8>),
    Status(String),
    /// The whole line, code first.
    Error(String),
    /// An array, a set or a push.
    Array(Vec<Reply>),
    Map(Vec<(Reply, Reply)>),
}

impl Reply {
    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    /// The error's text with its code, if this is an error.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Error(text) => Some(text),
            _ => None,
        }
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(value) => *value,
            _ => panic!("expected an integer, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        let bytes = self.as_bytes();
        let Some(bytes) = bytes else {
            panic!("expected a string, got {self:?}")
        };
        bytes
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn id(&self) -> Id {
        let Ok(id) = self.text().parse() else {
            panic!("expected a stream ID, got {self:?}")
        };
        id
    }

    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        match self {
            Self::Array(items) => items,
            _ => panic!("expected an array, got {self:?}"),
        }
    }

    /// An array of strings.
    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        self.items().iter().map(Self::text).collect()
    }

    /// The fields of a record (a map, or a flat array of names and values) in the order sent.
    #[track_caller]
    pub fn pairs(&self) -> Vec<(&Reply, &Reply)> {
        match self {
            Self::Map(pairs) => pairs.iter().map(|(name, value)| (name, value)).collect(),
            Self::Array(items) if items.len() % 2 == 0 => {
                items.chunks(2).map(|pair| (&pair[0], &pair[1])).collect()
            }
            _ => panic!("expected a record, got {self:?}"),
        }
    }

    /// The names of a record's fields in the order sent.
    #[track_caller]
    pub fn names(&self) -> Vec<String> {
        self.pairs().iter().map(|(name, _)| name.text()).collect()
    }

    /// A record's first field of that name.
    #[track_caller]
    pub fn get(&self, name: &str) -> Option<&Reply> {
        let field = self.pairs().into_iter().find(|(found, _)| **found == name);
        field.map(|(_, value)| value)
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Status(text) => Some(text.as_bytes()),
            _ => None,
        }
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        match value {
            Value::Nil => Self::Nil,
            Value::Int(value) => Self::Int(value),
            Value::Double(value) => Self::Double(value),
            Value::Boolean(value) => Self::Bool(value),
            Value::BulkString(bytes) => Self::Bytes(bytes),
            Value::VerbatimString { text, .. } => Self::Bytes(text.into_bytes()),
            Value::Okay => Self::Status("OK".into()),
            Value::SimpleString(text) => Self::Status(text),
            Value::ServerError(error) => Self::Error(match error.details() {
                Some(details) => format!("{} {details}", error.code()),
                None => error.code().into(),
            }),
            Value::Array(items) | Value::Set(items) => {
                Self::Array(items.into_iter().map(Self::from).collect())
            }
            // The parser lifts out a push's first element; put it back, as RESP2 has it.
            Value::Push { kind, data } => {
                let kind = Self::Bytes(kind.to_string().into_bytes());
                Self::Array(
                    [kind]
                        .into_iter()
                        .chain(data.into_iter().map(Self::from))
                        .collect(),
                )
            }
            Value::Map(pairs) => Self::Map(
                pairs
                    .into_iter()
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect(),
            ),
            other => panic!("unexpected kind of reply: {other:?}"),
        }
    }
}

impl Index<usize> for Reply {
    type Output = Reply;

    #[track_caller]
    fn index(&self, index: usize) -> &Reply {
        let Some(item) = self.items().get(index) else {
            panic!("no element {index} in {self:?}")
        };
        item
    }
}

impl Index<&str> for Reply {
    type Output = Reply;

    #[track_caller]
    fn index(&self, name: &str) -> &Reply {
        let Some(value) = self.get(name) else {
            panic!("no field {name} in {self:?}")
        };
        value
    }
}

impl PartialEq<i64> for Reply {
    fn eq(&self, other: &i64) -> bool {
        *self == Self::Int(*other)
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, other: &&str) -> bool {
        self.as_bytes() == Some(other.as_bytes())
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nil => out.write_str("nil"),
            Self::Int(value) => value.fmt(out),
            Self::Double(value) => value.fmt(out),
            Self::Bool(value) => value.fmt(out),
            Self::Bytes(bytes) => write_quoted(out, bytes),
            Self::Status(text) => write!(out, "+{text}"),
            Self::Error(text) => write!(out, "-{text}"),
            Self::Array(items) => items.fmt(out),
            Self::Map(pairs) => out
                .debug_map()
                .entries(pairs.iter().map(|(name, value)| (name, value)))
                .finish(),
        }
    }
}

/// Cuts long strings short, so that a large payload does not bury a failure's message.
pub(crate) fn write_quoted(out: &mut fmt::Formatter, bytes: &[u8]) -> fmt::Result {
    const SHOWN: usize = 2000;
    write!(
        out,
        "\"{}\"",
        bytes[..bytes.len().min(SHOWN)].escape_ascii()
    )?;
    if bytes.len() > SHOWN {
        write!(out, "... ({} bytes)", bytes.len())?;
    }
    Ok(())
}
