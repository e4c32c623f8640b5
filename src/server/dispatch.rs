//! The entry point of every command.

use super::caller::CommandContext;
use super::context::Context;
use super::string::words_of;
use super::{OK, blocked_read, entry};
use crate::base::args::Args;
use crate::base::panics::{catch_panic, fault};
use crate::commands;
use crate::host::Answer;
use redis_module::raw::{RedisModuleCtx, RedisModuleString};
use std::ffi::c_int;

pub unsafe extern "C" fn on_command(
    context: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    let _ = catch_panic(|| {
        // SAFETY: the server passes a valid context, and `argc` strings that outlive this call.
        unsafe {
            let words = words_of(argv, argc);
            if api!(RedisModule_IsKeysPositionRequest)(context) != 0 {
                report_keys(context, &words);
            } else {
                let context = Context::new(context);
                let caller = CommandContext::new(&context, Some(blocked_read::block));
                run(&context, &caller, &words);
            }
        }
        Ok(())
    });
    OK
}

fn run(context: &Context, caller: &CommandContext, words: &[&[u8]]) {
    let answer = entry::with_runtime(context, |runtime| {
        fault::site("command");
        commands::dispatch(context, caller, runtime, words)
    });
    match &answer {
        Ok(Answer::Later | Answer::Given) => {}
        Ok(Answer::Now(value)) => caller.reply(Ok(value)),
        Err(error) => caller.reply(Err(error)),
    }
}

/// Only Redis 6.2 asks, and always on its main thread.
///
/// # Safety
/// `context` is a request for key positions. It has no client.
unsafe fn report_keys(context: *mut RedisModuleCtx, words: &[&[u8]]) {
    let Ok(command) = commands::find(words) else {
        return;
    };
    for place in Args::keys(command.args, &words[command.name_length()..]) {
        // SAFETY: the caller's promise, and the position is within the command.
        unsafe { api!(RedisModule_KeyAtPos)(context, (command.name_length() + place) as c_int) };
    }
}
