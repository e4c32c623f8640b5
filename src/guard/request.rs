//! A row of the guard's table, and a native command that matches one.

use crate::base::error::Result;
use crate::base::text::argument;
use crate::base::value::Value;
use crate::catalog::Scope;
use crate::host::{Db, Host};
use crate::jobs::{Rebuilding, Task};
use crate::stream::{GroupName, Stream};
use std::ffi::CStr;

/// A command's words after its name.
pub type Arguments<'a> = &'a [&'a [u8]];

pub struct GuardedCommand {
    pub native: &'static CStr,
    /// What logs and errors call it.
    pub title: &'static str,
    /// The module's command that the filter redirects it to. Empty with [`Remedy::None`].
    pub stand_in: &'static str,
    pub is_write: bool,
    /// Lets the filter dismiss the command by its first argument.
    pub has_only_first_key: bool,
    /// Its stand-in cannot show the server all of its keys, as their places vary.
    pub hides_keys: bool,
    /// Whether it is looked at however often that proves needless, while the catalog is incomplete.
    pub is_always_checked: bool,
    /// `None` for any other use of the command, and for a malformed one. The server answers those.
    pub parse: fn(Arguments) -> Option<Vec<Target>>,
    /// Whether the command would really handle a target that is large. It gets the time in
    /// nanoseconds that is at stake. An error says why that is unknown.
    pub reaches: fn(&dyn Host, &Request, &Target, u64) -> Result<bool>,
    pub remedy: Remedy,
    /// The way round to suggest, given the key as it would be typed.
    pub advice: fn(Arguments, &Target, &str) -> String,
}

/// What the guard does about the command, in `protect`. Where that is impossible, it runs natively.
pub enum Remedy {
    /// It cannot be made quick with the same result, so it is logged.
    None { may_be_refused: bool },
    /// Each key is unlinked.
    Unlink,
    /// The streams that the command would free are freed in the background first.
    FreeFirst,
    /// The caller waits for a job. `task` is `None` if the job could not end at once and has to.
    /// `reply` makes the native reply from the number of pending entries.
    Job {
        task: fn(&Target, Rebuilding, can_wait: bool) -> Option<Box<dyn Task>>,
        reply: fn(u64) -> Value,
    },
    /// The caller waits while the pending list is searched in slices.
    Search,
    /// The command runs with `ASYNC`. It has no targets, as it frees every stream.
    Flush { of_all_databases: bool },
}

impl Remedy {
    pub fn exists(&self) -> bool {
        !matches!(self, Remedy::None { .. })
    }

    pub fn may_need_to_wait(&self) -> bool {
        matches!(self, Remedy::Job { .. } | Remedy::Search)
    }
}

/// What a command would do to one key.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub key: &'a [u8],
    /// Of the key among the arguments.
    pub place: usize,
    /// `None` for the caller's.
    pub db: Option<Db>,
    pub scope: Scope<'a>,
}

impl<'a> Target<'a> {
    pub fn at(args: Arguments<'a>, place: usize, scope: Scope<'a>) -> Option<Self> {
        Some(Self {
            key: args.get(place)?,
            place,
            db: None,
            scope,
        })
    }

    /// Runs `work` with the target's database selected. `None` if there is no such database.
    pub fn visit<T>(&self, host: &dyn Host, work: impl FnOnce(Stream) -> T) -> Option<T> {
        let home = host.db();
        let outcome = self
            .db
            .is_none_or(|db| host.select(db))
            .then(|| work(Stream::new(host, self.key)));
        if host.db() != home {
            host.select(home);
        }
        outcome
    }

    pub fn is_freed(&self) -> bool {
        matches!(self.scope, Scope::Key)
    }

    /// Empty if the scope has none.
    pub fn group(&self) -> &'a [u8] {
        self.scope.group().unwrap_or_default()
    }

    /// Empty unless the scope is a consumer.
    pub fn consumer(&self) -> &'a [u8] {
        match self.scope {
            Scope::Consumer { consumer, .. } => consumer,
            _ => b"",
        }
    }

    pub fn group_name(&self) -> GroupName {
        GroupName {
            key: self.key.into(),
            group: self.group().to_vec(),
        }
    }
}

/// A well-formed command that would stall on a large enough stream.
pub struct Request<'a> {
    pub command: &'static GuardedCommand,
    pub args: Arguments<'a>,
    pub targets: Vec<Target<'a>>,
}

impl Request<'_> {
    /// What to do instead.
    pub fn advice(&self, target: &Target) -> String {
        (self.command.advice)(self.args, target, &argument(target.key))
    }
}
