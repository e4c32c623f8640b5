//! Changes to a key that fire no event and touch no `WATCH`.

use super::context::Context;
use super::keys::{self, OpenKey};
use super::string::OwnedString;
use redis_module::raw::RedisModuleStreamID;
use std::ffi::CStr;

const MOST_TRIES: usize = 8;

pub fn move_expiry(context: &Context, key: &[u8], at_ms: u64) {
    for _ in 0..MOST_TRIES {
        // SAFETY: the handle is open for writing, and no command runs.
        unsafe {
            let Some(open) = OpenKey::for_writing(context, key) else {
                return;
            };
            if let Some(set_absolute) = optional_api!(RedisModule_SetAbsExpire) {
                set_absolute(open.raw(), at_ms as i64);
                return;
            }
            // Redis 6.2.6 takes only the time left, and none in the past.
            let now = api!(RedisModule_Milliseconds);
            let left_ms = at_ms as i64 - now();
            api!(RedisModule_SetExpire)(open.raw(), left_ms.max(0));
            if left_ms < 0 {
                let expires_at_ms = now();
                while now() == expires_at_ms {}
                return;
            }
        }
        if keys::expires_at_ms(context, key) == Some(at_ms) {
            return;
        }
    }
}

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
    }
    replicate(context, c"UNLINK", &[key]);
    replicate(context, c"XADD", &[key, b"0-1", b"", b""]);
    if let Some(at_ms) = expires_at_ms {
        move_expiry(context, key, at_ms);
        replicate(context, c"PEXPIREAT", &[key, at_ms.to_string().as_bytes()]);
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
