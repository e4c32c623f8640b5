//! The native commands that the guard knows.

use crate::base::text::{argument, parse_number};
use crate::catalog::{Native, Scope};
use crate::stream::Id;
use std::ffi::CStr;
use std::ops::RangeInclusive;

/// A well-formed command that would stall on a large enough stream. Anything else is left to
/// the server, with its own errors.
pub struct Request<'a> {
    keys: &'a [&'a [u8]],
    pub action: Action<'a>,
}

pub enum Action<'a> {
    Del,
    Unlink,
    Destroy {
        group: &'a [u8],
    },
    DeleteConsumer {
        group: &'a [u8],
        consumer: &'a [u8],
    },
    IdleScan {
        group: &'a [u8],
        idle_ms: u64,
        ids: RangeInclusive<Id>,
        count: u64,
        consumer: Option<&'a [u8]>,
    },
}

/// A positive integer in the one spelling that the server accepts.
fn positive(text: &[u8]) -> Option<u64> {
    parse_number(text).filter(|&number| !text.starts_with(b"0") && i64::try_from(number).is_ok())
}

impl<'a> Request<'a> {
    pub const COMMANDS: [&'static CStr; 4] = [c"DEL", c"UNLINK", c"XGROUP", c"XPENDING"];

    pub fn parse(words: &'a [&'a [u8]]) -> Option<Self> {
        let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        let (keys, action) = match (Native::of(words.first()?)?, &words[1..]) {
            (Native::Delete, keys @ [_, ..]) => (
                keys,
                if is(words[0], "DEL") {
                    Action::Del
                } else {
                    Action::Unlink
                },
            ),
            (Native::Group, [verb, _, group]) if is(verb, "DESTROY") => {
                (&words[2..3], Action::Destroy { group })
            }
            (Native::Group, [verb, _, group, consumer]) if is(verb, "DELCONSUMER") => {
                (&words[2..3], Action::DeleteConsumer { group, consumer })
            }
            (Native::Pending, [_, group, option, idle, start, end, count, consumer @ ..])
                if is(option, "IDLE") && consumer.len() <= 1 =>
            {
                let ids = Id::parse_start(start)?..=Id::parse_end(end)?;
                (
                    &words[1..2],
                    Action::IdleScan {
                        group,
                        idle_ms: positive(idle)?,
                        ids,
                        count: positive(count)?,
                        consumer: consumer.first().copied(),
                    },
                )
            }
            _ => return None,
        };
        Some(Self { keys, action })
    }

    pub fn keys(&self) -> &'a [&'a [u8]] {
        self.keys
    }

    pub fn scope(&self) -> Scope<'a> {
        match self.action {
            Action::Del | Action::Unlink => Scope::Key,
            Action::Destroy { group } | Action::IdleScan { group, .. } => Scope::Group(group),
            Action::DeleteConsumer { group, consumer } => Scope::Consumer { group, consumer },
        }
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.action, Action::IdleScan { .. })
    }

    pub fn command(&self) -> &'static CStr {
        match self.action {
            Action::Del => c"DEL",
            Action::Unlink => c"UNLINK",
            Action::Destroy { .. } | Action::DeleteConsumer { .. } => c"XGROUP",
            Action::IdleScan { .. } => c"XPENDING",
        }
    }

    pub fn guard_command(&self) -> &'static str {
        match self.action {
            Action::Del => "stream.guard.del",
            Action::Unlink => "stream.guard.unlink",
            Action::Destroy { .. } | Action::DeleteConsumer { .. } => "stream.guard.xgroup",
            Action::IdleScan { .. } => "stream.guard.xpending",
        }
    }

    pub fn describe(&self) -> &'static str {
        match self.action {
            Action::Del => "DEL",
            Action::Unlink => "UNLINK",
            Action::Destroy { .. } => "XGROUP DESTROY",
            Action::DeleteConsumer { .. } => "XGROUP DELCONSUMER",
            Action::IdleScan { .. } => "XPENDING with IDLE",
        }
    }

    /// What to type instead, for `key`.
    pub fn safe_command(&self, key: &[u8]) -> String {
        let key = argument(key);
        match self.action {
            Action::Del | Action::Unlink => format!("STREAM.SAFEDEL {key}"),
            Action::Destroy { group } => format!("STREAM.SAFEDEL {key} GROUP {}", argument(group)),
            Action::DeleteConsumer { group, consumer } => format!(
                "STREAM.SAFEDEL {key} GROUP {} CONSUMER {}",
                argument(group),
                argument(consumer)
            ),
            Action::IdleScan { group, idle_ms, .. } => format!(
                "STREAM.PENDINGSCAN {key} {} 0 IDLE {idle_ms}",
                argument(group)
            ),
        }
    }
}
