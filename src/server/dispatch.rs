//! The entry point of every command.

use super::caller::CommandContext;
use super::context::Context;
use super::description::key_flags;
use super::string::words_of;
use super::{OK, module};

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
                run(&context, &CommandContext::new(&context), &words);
            }
        }
        Ok(())
    });
    OK
}

fn run(context: &Context, caller: &CommandContext, words: &[&[u8]]) {
    let answer = module::with_runtime(context, |runtime| {
        fault::site("command");
        commands::dispatch(context, caller, runtime, words)
    });
    match &answer {
        Ok(Answer::Later | Answer::Given) => {}
        Ok(Answer::Now(value)) => caller.reply(Ok(value)),
        Err(error) => caller.reply(Err(error)),
    }
}

/// # Safety
/// `context` is a request for key positions. It has no client.
unsafe fn report_keys(context: *mut RedisModuleCtx, words: &[&[u8]]) {
    let Ok(command) = commands::find(words) else {
        return;
    };
    for (place, usage) in command.keys(&words[command.name_length()..]) {
        let position = (command.name_length() + place) as c_int;
        // SAFETY: the caller's promise, and the position is within the command.
        unsafe {
            match optional_api!(RedisModule_KeyAtPosWithFlags) {
                Some(report) => report(context, position, key_flags(usage) as c_int),
                None => api!(RedisModule_KeyAtPos)(context, position),
            }
        }
    }
}
