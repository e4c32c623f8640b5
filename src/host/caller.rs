//! The client whose command is running.

use super::Host;
use crate::base::error::Result;
use crate::base::resp::Reader;
use crate::base::value::{Bytes, Value};
use std::ffi::CStr;
use std::rc::Rc;
use std::vec::IntoIter;

/// Who sent a command, as far as ACLs go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum User {
    Named(Bytes),
    /// The primary, the AOF or a module that acts for no user, none of which ACLs apply to.
    Internal,
    /// The sender of a script on Redis 6.2, which does not reveal that user.
    Unknown,
}

/// The client whose command is running.
pub trait Caller {
    fn user(&self) -> User;
    /// Printable: `user@address`.
    fn describe(&self) -> String;
    /// The ID of its connection. `None` in a script.
    fn connection(&self) -> Option<u64>;
    /// False in `MULTI` and in scripts.
    fn can_wait(&self) -> bool;
    /// Whether the command comes from the primary or the AOF.
    fn is_replicated(&self) -> bool;
    /// Whether the caller may run this native command. A denial goes to `ACL LOG`. `None` where
    /// the server cannot say.
    fn may_run(&self, command: &CStr, args: &[&[u8]]) -> Option<bool>;
    /// Like [`Caller::can_wait`], for a native command: its client must not notice but by the time.
    fn can_wait_unnoticed(&self) -> bool;
    /// Whether a transaction is running, which an error would not stop.
    fn is_in_exec(&self) -> bool;
    /// Whether it has `CLIENT TRACKING` on, and can wait.
    fn is_tracking(&self) -> bool;
    /// Runs a native command, and gives the client its reply byte for byte. On Redis 6.2 that is always RESP2.
    fn pass_on(&self, command: &CStr, args: &[&[u8]], passing: Passing) -> Result<Answer>;
    /// Blocks the client, after which the command must answer [`Answer::Later`]. Refuses unless
    /// [`Caller::can_wait`].
    fn wait(&self) -> Result<Box<dyn Waiter>>;

    /// From Redis 7.0: runs a native write in the client's own protocol. The client gets the reply
    /// byte for byte if `is_wanted` says so. Answers whether it did.
    fn relay(
        &self,
        command: &CStr,
        args: &[&[u8]],
        is_wanted: &mut dyn FnMut(Reader) -> bool,
    ) -> Result<bool>;

    /// Blocks the client on keys, as a native read would, with the same rules as [`Caller::wait`].
    /// A timeout of 0 is none.
    fn block_on_keys(
        &self,
        keys: &[&[u8]],
        timeout_ms: u64,
        read: Rc<dyn BlockedRead>,
    ) -> Result<Box<dyn Wakeup>>;
}

/// What the server asks of a client that is blocked on keys.
pub trait BlockedRead {
    /// Something has happened to `key`. The server tells every reader, and this dismisses most of them cheaply.
    fn takes_turn(&self, key: &[u8]) -> bool;

    /// Follows if it does. With [`Answer::Later`] the client stays blocked.
    fn key_is_ready(&self, host: &dyn Host, caller: &dyn Caller, key: &[u8]) -> Result<Answer>;

    /// The answer after the timeout or `CLIENT UNBLOCK`.
    fn empty_answer(&self) -> Value;

    /// Called once, when the client stops waiting for whatever reason.
    fn has_left(&self);
}

/// Answers a client that is blocked on keys, from a tick.
pub trait Wakeup {
    fn answer(&self, answer: Result<Value>);
}

/// How a native command is run for a client.
#[derive(Clone, Copy)]
pub struct Passing<'a> {
    pub is_write: bool,
    /// A group that the arguments name, and the name that an error is to show in its place.
    pub alias: Option<(&'a [u8], &'a [u8])>,
}

impl Passing<'_> {
    pub fn new(is_write: bool) -> Self {
        Self {
            is_write,
            alias: None,
        }
    }
}

/// A blocked client. Dropping it unanswered gives the client an error.
pub trait Waiter {
    /// It disconnected, or `CLIENT UNBLOCK` released it.
    fn is_gone(&self) -> bool;
    fn answer(self: Box<Self>, answer: Result<Value>);
    /// [`Caller::pass_on`], in the database that the client had selected.
    fn pass_on(self: Box<Self>, command: &CStr, args: &[&[u8]], passing: Passing);
    /// Begins an answer that is written in parts. False if the server cannot take one.
    fn begin_array(&mut self, length: usize) -> bool;
    /// Writes items until `must_stop`, and answers whether all have been written. The client
    /// receives nothing until the waiter is dropped.
    fn write_items(&mut self, items: &mut IntoIter<Value>, must_stop: &dyn Fn() -> bool) -> bool;
}

pub enum Answer {
    Now(Value),
    Later,
    /// [`Caller::pass_on`] has already sent the reply.
    Given,
}

impl From<Value> for Answer {
    fn from(value: Value) -> Self {
        Answer::Now(value)
    }
}
