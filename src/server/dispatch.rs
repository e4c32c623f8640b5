//! The entry point of every command.

use super::caller::CommandContext;
use super::context::Context;
use super::description::key_flags;
use super::string::words_of;
use super::{OK, module, native_keys};

use crate::base::grammar::KeyUse;
use crate::base::panics::{catch_panic, fault};
use crate::commands::{self, Access};
use crate::host::Answer;
use redis_module::raw::{REDISMODULE_CMD_KEY_RO, RedisModuleCtx, RedisModuleString};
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
    let args = &words[command.name_length()..];
    let keys: Vec<_> = match commands::native_with_same_keys(command) {
        Some(native) => {
            // For a write, the server asks only for some right to each key. The handler checks the rest.
            let flags = match command.access {
                Access::Read => key_flags(KeyUse::Read),
                _ => REDISMODULE_CMD_KEY_RO,
            };
            // SAFETY: the caller's promise.
            let positions =
                unsafe { native_keys::positions(context, &[&[native.as_bytes()], args].concat()) };
            positions
                .into_iter()
                .flatten()
                .map(|position| (position, flags))
                .collect()
        }
        None => (command.keys(args).into_iter())
            .map(|(place, usage)| ((command.name_length() + place) as c_int, key_flags(usage)))
            .collect(),
    };
    for (position, flags) in keys {
        // SAFETY: the caller's promise, and the position is within the command.
        unsafe {
            match optional_api!(RedisModule_KeyAtPosWithFlags) {
                Some(report) => report(context, position, flags as c_int),
                None => api!(RedisModule_KeyAtPos)(context, position),
            }
        }
    }
}
