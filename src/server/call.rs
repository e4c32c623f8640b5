//! Calls native commands, binary-safe and with the reply left in place.

use super::context::Context;
use super::string::OwnedString;
use crate::error::{Code, Error, Result};
use crate::host::{Reply, missing_command};
use redis_module::raw::RedisModuleCallReply;
use std::ffi::{CStr, c_int};

/// In a call up to this long, an argument that the last call had in the same place is not made
/// again. Most of a dead-letter record repeats that way.
const REUSED_ARGUMENTS: usize = 64;

struct CallReply(*mut RedisModuleCallReply);

impl AsRef<[u8]> for CallReply {
    fn as_ref(&self) -> &[u8] {
        let mut length = 0;
        // SAFETY: the protocol text belongs to the reply, which lives as long as `self`.
        unsafe {
            let start = api!(RedisModule_CallReplyProto)(self.0, &mut length);
            std::slice::from_raw_parts(start.cast(), length)
        }
    }
}

impl Drop for CallReply {
    fn drop(&mut self) {
        // SAFETY: the reply is ours, and no `Reply` is kept beyond the entry point that made it.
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
    ) -> std::result::Result<CallReply, c_int> {
        // Taken out for the call, in case that comes back into the module.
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
        self.last_arguments.set(strings);
        Ok(CallReply(reply))
    }

    /// Only the `!` flag works on every server.
    pub fn call(&self, command: &CStr, args: &[&[u8]], replicate: bool) -> Result<Reply> {
        let format = if replicate { c"!v" } else { c"v" };
        let reply = self
            .call_raw(command, format, args)
            .map_err(|errno| refusal(command, errno))?;
        match reply.as_ref() {
            [b'-', line @ ..] => Err(Error::from_server(line.trim_ascii_end())),
            _ => Ok(Reply(Box::new(reply))),
        }
    }

    /// Without arguments the call never runs: it fails on the name or on the arity.
    pub fn command_exists(&self, command: &CStr) -> bool {
        self.call_raw(command, c"v", &[]).err() != Some(libc::ENOENT)
    }

    /// From 7.0. Asking for the user of another module's call would crash the server, and this is
    /// the one way to tell: a call as that user fails on the user before it fails on the name.
    pub fn has_user(&self) -> bool {
        self.call_raw(c"safestream.no-such-command", c"Cv", &[])
            .err()
            != Some(libc::ENOTSUP)
    }
}

fn refusal(command: &CStr, errno: c_int) -> Error {
    match errno {
        libc::ENOENT => missing_command(command),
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
