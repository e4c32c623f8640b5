//! The client whose command is running, as a [`Caller`].

use super::blocking::{self, MayBlock};
use super::connection::{connection_of, listed};
use super::context::Context;
use super::{acl, reply};
use crate::base::error::{Error, Result, refuse};
use crate::base::resp::Reader;
use crate::base::text::printable;
use crate::base::value::Value;
use crate::host::{
    Answer, BlockedRead, Caller, Condition, Keyspace, Passing, ServerFault, User, Waiter, Wakeup,
    access,
};
use redis_module::raw;
use std::cell::Cell;
use std::ffi::CStr;
use std::rc::Rc;

/// A client that has sent less than one network packet in all has no command cut in two.
const BYTES_IN_ONE_PACKET: u64 = 1400;

/// The context of a running command. Only this kind has a client that can be answered or blocked.
pub struct CommandContext<'a> {
    context: &'a Context,
    /// The server takes one reply, or one request to block, for each command.
    is_answered: Cell<bool>,
    /// `None` for a reader that has been woken, which cannot block again.
    block_on_keys: Option<BlockOnKeys>,
}

/// Takes the keys, the timeout in milliseconds and the reader.
type BlockOnKeys = fn(MayBlock, &[&[u8]], u64, Rc<dyn BlockedRead>) -> Box<dyn Wakeup>;

impl<'a> CommandContext<'a> {
    /// # Safety
    /// The server passed `context` to a command or a reply callback, which has not replied yet.
    pub unsafe fn new(context: &'a Context, block_on_keys: Option<BlockOnKeys>) -> Self {
        Self {
            context,
            block_on_keys,
            is_answered: Cell::new(false),
        }
    }

    /// Does nothing if the client has been answered or blocked already.
    pub fn reply(&self, outcome: std::result::Result<&Value, &Error>) {
        if self.take_turn_to_answer().is_ok() {
            // SAFETY: this is a command's context, and it had not replied.
            unsafe { reply::send(self.context.raw(), outcome) }
        }
    }

    fn take_turn_to_answer(&self) -> Result<()> {
        if self.is_answered.replace(true) {
            refuse!("this command has been answered already");
        }
        Ok(())
    }

    fn may_block(&self) -> Result<MayBlock<'a>> {
        if !self.can_wait() {
            refuse!("this command would have to wait, which it cannot in MULTI or a script");
        }
        self.take_turn_to_answer()?;
        // SAFETY: this is a command's context, which can wait and has not been answered.
        Ok(unsafe { MayBlock::assume(self.context) })
    }
}

impl Caller for CommandContext<'_> {
    fn user(&self) -> User {
        self.context.user()
    }
    fn may_run(&self, command: &CStr, args: &[&[u8]]) -> Option<bool> {
        if !acl::is_supported() {
            return None;
        }
        let User::Named(name) = self.user() else {
            return Some(true);
        };
        self.context.try_as_user(command, args).or_else(|| {
            let words = [&[command.to_bytes()], args].concat();
            let is_allowed = acl::may_run(&name, Some(self.context.db()), &words)?;
            if !is_allowed {
                acl::log_denial(self.context, &name, command.to_bytes());
            }
            Some(is_allowed)
        })
    }

    fn can_wait_unnoticed(&self) -> bool {
        let sent = || {
            listed(self.context, self.context.client_id(), |client| {
                client.number("tot-net-in")
            })
        };
        self.can_wait()
            && (!self
                .context
                .has_fault(ServerFault::PipelineHangsBehindBlock)
                || sent().is_some_and(|bytes| bytes < BYTES_IN_ONE_PACKET))
    }

    fn connection(&self) -> Option<u64> {
        (!self.context.in_script()).then(|| self.context.client_id())
    }

    fn is_in_exec(&self) -> bool {
        self.context.in_exec()
    }

    fn is_tracking(&self) -> bool {
        // SAFETY: only a client with a connection can block.
        self.can_wait()
            && unsafe { connection_of(self.context.client_id()) }
                .is_some_and(|connection| connection.is_tracking)
    }

    fn pass_on(&self, command: &CStr, args: &[&[u8]], passing: Passing) -> Result<Answer> {
        self.take_turn_to_answer()?;
        // SAFETY: this is a command's context, and it had not replied.
        let passed = unsafe { self.context.call_and_reply(command, args, passing) };
        self.is_answered.set(passed.is_ok());
        passed.map(|()| Answer::Given)
    }

    fn relay(
        &self,
        command: &CStr,
        args: &[&[u8]],
        is_wanted: &mut dyn FnMut(Reader) -> bool,
    ) -> Result<bool> {
        if self.is_answered.get() {
            refuse!("this command has been answered already");
        }
        // SAFETY: this is a command's context, and it has not replied.
        let relayed = unsafe { self.context.relay(command, args, is_wanted) };
        self.is_answered.set(relayed == Ok(true));
        relayed
    }

    fn block_on_keys(
        &self,
        keys: &[&[u8]],
        timeout_ms: u64,
        read: Rc<dyn BlockedRead>,
    ) -> Result<Box<dyn Wakeup>> {
        let Some(block) = self.block_on_keys else {
            refuse!("this client is blocked already");
        };
        Ok(block(self.may_block()?, keys, timeout_ms, read))
    }

    fn describe(&self) -> String {
        let elsewhere = || {
            if self.context.in_script() {
                "script"
            } else {
                "internal"
            }
            .to_owned()
        };
        let address = if self.can_wait() {
            // SAFETY: only a client with a connection can block.
            unsafe { connection_of(self.context.client_id()) }.map(|connection| connection.address)
        } else {
            listed(self.context, self.context.client_id(), |client| {
                printable(client.field("addr"))
            })
        };
        access::describe(&self.user(), &address.unwrap_or_else(elsewhere))
    }

    fn can_wait(&self) -> bool {
        let cannot = raw::REDISMODULE_CTX_FLAGS_LUA
            | raw::REDISMODULE_CTX_FLAGS_MULTI
            | raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING;
        self.context.flags() & cannot == 0 && !self.is_replicated()
    }

    fn is_replicated(&self) -> bool {
        self.context.flags()
            & (raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
            != 0
    }

    fn wait(&self) -> Result<Box<dyn Waiter>> {
        let waiter = blocking::block(self.may_block()?);
        self.is_answered.set(waiter.is_ok());
        waiter
    }
}
