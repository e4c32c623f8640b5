//! The one reply writer, for RESP2 and RESP3.

use crate::base::error::Error;
use crate::base::text::printable;
use crate::base::value::Value;
use redis_module::raw::{REDISMODULE_CTX_FLAGS_RESP3, RedisModuleCtx};
use std::ffi::{CString, c_long};

/// # Safety
/// `context` belongs to a command or reply callback that has not replied yet.
pub unsafe fn send(context: *mut RedisModuleCtx, outcome: Result<&Value, &Error>) {
    match outcome {
        Ok(value) => Writer(context).value(value),
        Err(error) => {
            // SAFETY: the caller's promise, and the text is one line.
            unsafe { api!(RedisModule_ReplyWithError)(context, line(&error.to_string()).as_ptr()) };
        }
    }
}

/// # Safety
/// As for [`send`], which must then be called for each of the items.
pub unsafe fn begin_array(context: *mut RedisModuleCtx, length: usize) {
    Writer(context).array(length);
}

/// From 7.0.
pub fn knows_resp3() -> bool {
    // SAFETY: only reads the pointer.
    unsafe { optional_api!(RedisModule_ReplyWithMap).is_some() }
}

fn line(text: &str) -> CString {
    CString::new(printable(text.as_bytes())).unwrap_or_default()
}

/// Holds a context that may be replied to.
#[derive(Clone, Copy)]
struct Writer(*mut RedisModuleCtx);

impl Writer {
    fn value(self, value: &Value) {
        match value {
            Value::Nil
            | Value::NilArray
            | Value::Integer(_)
            | Value::Status(_)
            | Value::Report(_) => self.scalar(value),
            Value::Bytes(bytes) => self.bytes(bytes),
            Value::Id(id) => self.bytes(&id.text()),
            Value::Array(items) => {
                self.array(items.len());
                items.iter().for_each(|item| self.value(item));
            }
            Value::Strings(strings) => {
                self.array(strings.len());
                strings.iter().for_each(|string| self.bytes(string));
            }
            Value::Record(fields) => self.pairs(fields),
            Value::Map(fields) => self.pairs(fields),
            Value::ByStream(streams) if self.speaks_resp3() => self.pairs(streams),
            Value::ByStream(streams) => {
                self.array(streams.len());
                for (key, entries) in streams {
                    self.array(2);
                    self.bytes(key);
                    self.value(entries);
                }
            }
            Value::StringMap(strings) => {
                self.map(strings.len() / 2);
                strings
                    .iter()
                    .take(strings.len() / 2 * 2)
                    .for_each(|string| self.bytes(string));
            }
        }
    }

    fn speaks_resp3(self) -> bool {
        // SAFETY: the context is valid.
        unsafe {
            api!(RedisModule_GetContextFlags)(self.0) as u32 & REDISMODULE_CTX_FLAGS_RESP3 != 0
        }
    }

    fn scalar(self, value: &Value) {
        // SAFETY: the context may be replied to, and the server copies what it is given.
        unsafe {
            match value {
                Value::Integer(number) => api!(RedisModule_ReplyWithLongLong)(self.0, *number),
                Value::Status(text) => {
                    api!(RedisModule_ReplyWithSimpleString)(self.0, line(text).as_ptr())
                }
                Value::Report(text) => api!(RedisModule_ReplyWithVerbatimString)(
                    self.0,
                    text.as_ptr().cast(),
                    text.len(),
                ),
                Value::NilArray => api!(RedisModule_ReplyWithNullArray)(self.0),
                _ => api!(RedisModule_ReplyWithNull)(self.0),
            }
        };
    }

    fn pairs(self, fields: &[(impl AsRef<[u8]>, Value)]) {
        self.map(fields.len());
        for (name, value) in fields {
            self.bytes(name.as_ref());
            self.value(value);
        }
    }

    fn bytes(self, bytes: &[u8]) {
        // SAFETY: the context may be replied to, and the server copies the bytes.
        unsafe {
            api!(RedisModule_ReplyWithStringBuffer)(self.0, bytes.as_ptr().cast(), bytes.len())
        };
    }

    fn array(self, length: usize) {
        // SAFETY: the context may be replied to, and that many items follow.
        unsafe { api!(RedisModule_ReplyWithArray)(self.0, length as c_long) };
    }

    /// Redis 6.2 gives modules no map, so there it is a flat array in RESP3 too.
    fn map(self, pairs: usize) {
        // SAFETY: the context may be replied to, and that many pairs follow.
        if unsafe {
            optional_api!(RedisModule_ReplyWithMap).map(|map| map(self.0, pairs as c_long))
        }
        .is_none()
        {
            self.array(pairs * 2);
        }
    }
}
