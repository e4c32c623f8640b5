//! Calls native commands, binary-safe and with the reply left in place.

use super::context::Context;
use super::filter_api::{FilteredWords, Registration};
use super::string::OwnedString;
use super::{reply, valkey};
use crate::base::error::{Code, Error, Result};
use crate::base::panics::catch_panic;
use crate::base::resp::Reader;
use crate::host::{Keyspace, Passing, Reply, missing_command};
use crate::native::Words;
use redis_module::raw::{RedisModuleCallReply, RedisModuleCommandFilterCtx};
use std::ffi::{CStr, CString, c_int};
use std::marker::PhantomData;

/// In a call with at most this many arguments, an argument equal to the last call's in the same
/// position reuses that string. Most of a dead-letter record repeats that way.
const REUSED_ARGUMENTS: usize = 64;

/// Freeing it uses the context that made it.
struct CallReply<'a>(*mut RedisModuleCallReply, PhantomData<&'a Context>);

impl AsRef<[u8]> for CallReply<'_> {
    fn as_ref(&self) -> &[u8] {
        let mut length = 0;
        // SAFETY: the protocol text belongs to the reply, which lives as long as `self`.
        unsafe {
            let start = api!(RedisModule_CallReplyProto)(self.0, &mut length);
            std::slice::from_raw_parts(start.cast(), length)
        }
    }
}

impl Drop for CallReply<'_> {
    fn drop(&mut self) {
        // SAFETY: the reply is ours, and its context is still alive.
        unsafe { api!(RedisModule_FreeCallReply)(self.0) }
    }
}

impl Context {
    /// `format` is `v` after any flags. `Err` is the `errno` of a call that never ran.
    fn call_raw(
        &self,
        command: &CStr,
        format: &CStr,
        args: &[&[u8]],
    ) -> std::result::Result<CallReply<'_>, c_int> {
        // The strings are taken out for the call, because it may re-enter the module.
        let mut strings = self.last_arguments.take();
        strings.truncate(if args.len() <= REUSED_ARGUMENTS {
            args.len()
        } else {
            0
        });
        for (string, arg) in strings
            .iter_mut()
            .zip(args)
            .filter(|(string, arg)| string.bytes() != **arg)
        {
            *string = OwnedString::new(arg);
        }
        strings.extend(
            args[strings.len()..]
                .iter()
                .map(|arg| OwnedString::new(arg)),
        );
        let attempt = || {
            // SAFETY: `v` takes an array of strings and its length, and `OwnedString` is transparent.
            let reply = unsafe {
                api!(RedisModule_Call)(
                    self.raw(),
                    command.as_ptr(),
                    format.as_ptr(),
                    strings.as_ptr(),
                    strings.len(),
                )
            };
            if reply.is_null() {
                return Err(std::io::Error::last_os_error().raw_os_error().unwrap_or(0));
            }
            Ok(CallReply(reply, PhantomData))
        };
        let copying = self.module().filter(|_| command == c"COPY");
        copying.inspect(|module| module.filter.sender_db.set(Some(self.db())));
        let outcome = match attempt() {
            Err(libc::EPERM) if valkey::is_valkey() => with_fresh_routing(self, attempt),
            outcome => outcome,
        };
        copying.inspect(|module| module.filter.sender_db.set(None));
        let reply = outcome?;

        self.last_arguments.set(strings);
        Ok(reply)
    }

    /// Only the `!` flag works on every server.
    pub fn call(&self, command: &CStr, args: &[&[u8]], replicate: bool) -> Result<Reply<'_>> {
        let format = if replicate { c"!v" } else { c"v" };
        let reply = self
            .call_raw(command, format, args)
            .map_err(|errno| refusal(command, errno))?;
        self.add_work(reply.as_ref().len() as u64);
        match reply.as_ref() {
            [b'-', line @ ..] => Err(Error::from_server(line.trim_ascii_end())),
            _ => Ok(Reply(Box::new(reply))),
        }
    }

    /// Runs a command and makes its reply, error or not, the reply of this context's command.
    ///
    /// # Safety
    /// This is a command's context, which has not replied yet.
    pub unsafe fn call_and_reply(
        &self,
        command: &CStr,
        args: &[&[u8]],
        passing: Passing,
    ) -> Result<()> {
        // `0` asks for the client's own protocol.
        let format = match (passing.is_write, reply::knows_resp3()) {
            (true, true) => c"!0v",
            (false, true) => c"0v",
            (true, false) => c"!v",
            (false, false) => c"v",
        };
        let reply = self
            .call_raw(command, format, args)
            .map_err(|errno| refusal(command, errno))?;
        // SAFETY: the caller's promise.
        unsafe {
            match (reply.as_ref(), passing.alias) {
                ([b'-', line @ ..], Some((named, shown))) => {
                    let line = with_group_renamed(line.trim_ascii_end(), named, shown);
                    api!(RedisModule_ReplyWithError)(self.raw(), line.as_ptr())
                }
                // Redis 6.2 has run it in RESP2, and the client may speak RESP3.
                (b"$-1\r\n", _) => api!(RedisModule_ReplyWithNull)(self.raw()),
                _ => api!(RedisModule_ReplyWithCallReply)(self.raw(), reply.0),
            }
        };
        Ok(())
    }

    /// Runs a write in the client's protocol, from 7.0. Its reply becomes that of this context's
    /// command if it is an error, or if `is_wanted` says so. Answers whether it did.
    ///
    /// # Safety
    /// As for [`Context::call_and_reply`].
    pub unsafe fn relay(
        &self,
        command: &CStr,
        args: &[&[u8]],
        is_wanted: &mut dyn FnMut(Reader) -> bool,
    ) -> Result<bool> {
        let reply = self
            .call_raw(command, c"!0v", args)
            .map_err(|errno| refusal(command, errno))?;
        let is_sent = is_wanted(Reader::new(reply.as_ref()));
        if is_sent {
            // SAFETY: the caller's promise.
            unsafe { api!(RedisModule_ReplyWithCallReply)(self.raw(), reply.0) };
        }
        Ok(is_sent)
    }

    /// From 7.2: has the server check the context's user without running the command. That covers
    /// a user that another module made, and logs a denial.
    pub fn try_as_user(&self, command: &CStr, args: &[&[u8]]) -> Option<bool> {
        match self.call_raw(command, c"CDv", args) {
            Err(libc::EBADF) => None,
            Err(_) => Some(true),
            Ok(refusal) => Some(!refusal.as_ref().starts_with(b"-NOPERM")),
        }
    }

    /// Whether this context has a user, from Redis 7.0. Asking for the name of a missing user
    /// crashes the server, so the only way to tell is to try a call as that user.
    pub fn has_user(&self) -> bool {
        // SAFETY: only reads the pointer.
        let checks_user_first = unsafe { optional_api!(RedisModule_SetContextUser).is_some() };
        // Before 7.0.6 the command must exist. This one changes nothing, and any user may run it.
        if !checks_user_first {
            return self.call_raw(c"HELLO", c"Cv", &[]).is_ok();
        }
        self.call_raw(c"safestream.no-such-command", c"Cv", &[])
            .err()
            != Some(libc::ENOTSUP)
    }
}

/// The server writes a name into an error up to its first NUL, and with spaces for line breaks.
fn with_group_renamed(error: &[u8], named: &[u8], shown: &[u8]) -> CString {
    let (lead, mut line) = (b"group '", error.to_vec());
    let quoted = [lead, named, b"'"].concat();
    if let Some(place) = error.windows(quoted.len()).position(|part| part == quoted) {
        let name = shown.iter().take_while(|&&byte| byte != 0);
        let name = name.map(|byte| if b"\r\n".contains(byte) { b' ' } else { *byte });
        line.splice(place + lead.len()..place + quoted.len() - 1, name);
    }
    CString::new(line).unwrap_or_default()
}

fn refusal(command: &CStr, errno: c_int) -> Error {
    match errno {
        libc::ENOENT => missing_command(command),
        libc::EINVAL => Error::new(format!(
            "wrong number of arguments for '{}' command",
            command.to_string_lossy().to_lowercase()
        )),
        libc::EACCES => Code::NoPerm.with(format!(
            "this user has no permissions to run {}",
            command.to_string_lossy()
        )),
        libc::EPERM => {
            Code::TryAgain.with("the slot is migrating or is served by another node; try again")
        }
        libc::ENETDOWN | libc::EROFS => Code::TryAgain.with("the cluster is down; try again"),
        _ => Error::new(format!(
            "the server refused to run {}: {}",
            command.to_string_lossy(),
            std::io::Error::from_raw_os_error(errno)
        )),
    }
}

/// Repeats a `call` that the cluster check has refused, after clearing the server's stale verdict.
///
/// Valkey 9.1 lends the same few clients to scripts and to modules. After a script has named keys
/// of two slots, every later call on its client is refused as cross-slot. The server clears that
/// flag only when a filter gives the command a new name.
fn with_fresh_routing<T>(context: &Context, call: impl FnOnce() -> T) -> T {
    let filter = Registration::default();
    // SAFETY: the context is valid.
    unsafe { filter.start(context.raw(), rename_to_itself, 0) };
    let outcome = call();
    // SAFETY: the filters that `call` has set off have returned.
    unsafe { filter.stop(context.raw()) };
    outcome
}

unsafe extern "C" fn rename_to_itself(filter: *mut RedisModuleCommandFilterCtx) {
    let _ = catch_panic(|| {
        // SAFETY: the filter context is valid during this call.
        let mut command = unsafe { FilteredWords::new(filter) };
        let name = OwnedString::new(command.word(0));
        command.put(0, name);
        Ok(())
    });
}
