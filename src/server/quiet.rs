//! Hollows a stream out, in a way that fires no event and touches no `WATCH`. From Redis 7.0.

use super::context::Context;
use super::keys::OpenKey;
use super::string::OwnedString;
use redis_module::raw::RedisModuleStreamID;
use std::ffi::CStr;

pub fn hollow_out(context: &Context, key: &[u8], expires_at_ms: Option<u64>) {
    let mut fields = [OwnedString::new(b""), OwnedString::new(b"")];
    let mut id = RedisModuleStreamID { ms: 0, seq: 1 };
    // SAFETY: the handle is open for writing, and no command runs. `OwnedString` is transparent.
    unsafe {
        let Some(open) = OpenKey::for_writing(context, key) else {
            return;
        };
        api!(RedisModule_UnlinkKey)(open.raw());
        api!(RedisModule_StreamAdd)(open.raw(), 0, &mut id, fields.as_mut_ptr().cast(), 1);
        if let Some(at_ms) = expires_at_ms {
            expire_at(&open, at_ms as i64);
        }
    }
    replicate(context, c"UNLINK", &[key]);
    replicate(context, c"XADD", &[key, b"0-1", b"", b""]);
    if let Some(at_ms) = expires_at_ms {
        replicate(context, c"PEXPIREAT", &[key, at_ms.to_string().as_bytes()]);
    }
}

/// # Safety
/// The key is open for writing.
unsafe fn expire_at(key: &OpenKey, at_ms: i64) {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(absolute) = optional_api!(RedisModule_SetAbsExpire) {
            absolute(key.raw(), at_ms);
            return;
        }
        // Before 7.0.5 the server takes only the time left, so the clock must not move during the call.
        let now = api!(RedisModule_Milliseconds);
        loop {
            let before_ms = now();
            api!(RedisModule_SetExpire)(key.raw(), (at_ms - before_ms).max(0));
            if now() == before_ms {
                return;
            }
        }
    }
}

fn replicate(context: &Context, command: &CStr, args: &[&[u8]]) {
    let strings: Vec<_> = args.iter().map(|arg| OwnedString::new(arg)).collect();
    // SAFETY: `v` takes an array of strings and its length, and `OwnedString` is transparent.
    unsafe {
        api!(RedisModule_Replicate)(
            context.raw(),
            command.as_ptr(),
            c"v".as_ptr(),
            strings.as_ptr(),
            strings.len(),
        )
    };
}
