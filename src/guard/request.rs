//! A row of the guard's table, and a native command that matches one.

use super::Hazard;
use super::hazard::Stall;
use super::table::TABLE;
use crate::base::error::Result;
use crate::base::text::argument;
use crate::base::value::Value;
use crate::catalog::Scope;
use crate::host::Host;
use crate::stream::{GroupName, Stream};
use crate::work::Query;
use crate::work::jobs::Task;
use std::ffi::CStr;

/// A command's words after its name.
pub type Arguments<'a> = &'a [&'a [u8]];

pub struct GuardedCommand {
    pub native: &'static CStr,
    /// What logs and errors call it.
    pub title: &'static str,
    /// The module's command that the filter redirects it to.
    pub stand_in: &'static str,
    pub is_write: bool,
    /// `None` for any other use of the command, and for a malformed one. The server answers those.
    pub parse: fn(Arguments) -> Option<Target>,
    /// `None` below `guard-threshold`, and wherever the native command would answer an error.
    pub estimate: fn(Stream, &Target) -> Option<Stall>,
    pub remedy: Remedy,
    /// The safe command to suggest, given the key as it would be typed.
    pub advice: fn(&Request, &str) -> String,
}

/// Does a command's work safely, and gives the native reply. It gets a hazard, or none, for each key.
pub type SafeEquivalent = fn(&dyn Host, &Request, &[Option<Hazard>]) -> Result<Value>;

/// What the guard does in place of the command, in `protect`.
pub enum Remedy {
    AtOnce(SafeEquivalent),
    /// The caller waits for a job. For a caller that cannot wait, `task` gives one that ends at once
    /// or refuses, if there is such a task. `reply` makes the native reply from the number of entries
    /// affected.
    Job {
        task: fn(&Target, can_wait: bool) -> Option<Box<dyn Task>>,
        reply: fn(u64) -> Value,
    },
    /// The caller waits for a query. If it cannot wait, the native command runs.
    Query(fn(&dyn Host, &Request) -> Result<Box<dyn Query>>),
}

/// What a command would free or walk.
pub struct Target<'a> {
    /// At least one.
    pub keys: Arguments<'a>,
    pub scope: Scope<'a>,
}

impl<'a> Target<'a> {
    /// Empty if the scope is the whole key.
    pub fn group(&self) -> &'a [u8] {
        match self.scope {
            Scope::Key => b"",
            Scope::Group(group) | Scope::Consumer { group, .. } => group,
        }
    }

    /// Empty unless the scope is a consumer.
    pub fn consumer(&self) -> &'a [u8] {
        match self.scope {
            Scope::Key | Scope::Group(_) => b"",
            Scope::Consumer { consumer, .. } => consumer,
        }
    }

    pub fn group_name(&self) -> GroupName {
        GroupName {
            key: self.keys[0].to_vec(),
            group: self.group().to_vec(),
        }
    }
}

/// A well-formed command that would stall on a large enough stream.
pub struct Request<'a> {
    pub command: &'static GuardedCommand,
    pub args: Arguments<'a>,
    pub target: Target<'a>,
}

impl<'a> Request<'a> {
    pub fn parse(words: &'a [&'a [u8]]) -> Option<Self> {
        let (name, args) = words.split_first()?;
        rows_named(name).find_map(|command| {
            Some(Self {
                command,
                args,
                target: (command.parse)(args)?,
            })
        })
    }

    /// What to type instead, for `key`.
    pub fn safe_command(&self, key: &[u8]) -> String {
        (self.command.advice)(self, &argument(key))
    }
}

fn rows_named(name: &[u8]) -> impl Iterator<Item = &'static GuardedCommand> {
    TABLE
        .iter()
        .filter(move |row| name.eq_ignore_ascii_case(row.native.to_bytes()))
}

/// A quick first test for `is_guarded`. The index is a name's length, and each bit stands for the
/// first letter of a guarded command of that length.
const INITIALS: [u32; 32] = {
    let (mut initials, mut row) = ([0; 32], 0);
    while row < TABLE.len() {
        let name = TABLE[row].native.to_bytes();
        initials[name.len() % 32] |= 1 << (name[0] % 32);
        row += 1;
    }
    initials
};

/// Whether the table has a row for this command. It runs for every command that the server gets.
#[inline(always)]
pub fn is_guarded(name: &[u8]) -> bool {
    name.first()
        .is_some_and(|initial| INITIALS[name.len() % 32] >> (initial % 32) & 1 == 1)
        && rows_named(name).next().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_finds_every_row_in_either_case_and_nothing_else() {
        for row in TABLE {
            let name = row.native.to_bytes();
            assert!(is_guarded(name) && is_guarded(&name.to_ascii_lowercase()));
        }
        for other in ["", "GET", "DEX", "XCLAIM"] {
            assert!(!is_guarded(other.as_bytes()), "{other}");
        }
    }
}
