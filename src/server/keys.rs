//! Direct looks at a key, which do not count as using it.

use super::context::Context;
use super::string::OwnedString;
use super::valkey;
use crate::host::{Db, KeyInfo, KeyType};
use redis_module::raw::{self, RedisModuleKey};
use std::ffi::c_int;
use std::marker::PhantomData;

const LRU_TOLERANCE_MS: u64 = 5000;
const MOST_READINGS: usize = 8;

/// From 7.2 a key can be opened with no side effects at all.
fn looks_leave_no_trace() -> bool {
    // SAFETY: only reads the pointer.
    unsafe { optional_api!(RedisModule_GetOpenKeyModesAll).is_some() }
}

/// Closing it also stops its stream iterator.
pub struct OpenKey<'a>(*mut RedisModuleKey, PhantomData<&'a Context>);

impl<'a> OpenKey<'a> {
    pub fn raw(&self) -> *mut RedisModuleKey {
        self.0
    }

    /// # Safety
    /// No native command runs while the result lives. One could free the value under the handle.
    pub unsafe fn new(context: &'a Context, key: &[u8]) -> Option<Self> {
        // Before 7.2, opening for writing is the way to count no hit or miss, and to fire no `keymiss` event.
        let access = if looks_leave_no_trace() {
            raw::REDISMODULE_READ
        } else {
            raw::REDISMODULE_WRITE
        };
        // SAFETY: the caller's promise.
        unsafe { Self::open(context, key, access) }
    }

    /// The module's options keep the close from signalling a change.
    ///
    /// # Safety
    /// As for [`OpenKey::new`].
    pub unsafe fn for_writing(context: &'a Context, key: &[u8]) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::open(context, key, raw::REDISMODULE_WRITE) }
    }

    unsafe fn open(context: &'a Context, key: &[u8], access: u32) -> Option<Self> {
        let no_effects = if looks_leave_no_trace() {
            raw::REDISMODULE_OPEN_KEY_NOEFFECTS
        } else {
            0
        };
        let mode = access | raw::REDISMODULE_OPEN_KEY_NOTOUCH | no_effects;
        let name = OwnedString::new(key);
        // SAFETY: the context is valid, and the handle takes its own reference to the name.
        let handle = unsafe { api!(RedisModule_OpenKey)(context.raw(), name.raw(), mode as c_int) };
        (!handle.is_null()).then(|| Self(handle, PhantomData))
    }
}

impl Drop for OpenKey<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { api!(RedisModule_CloseKey)(self.0) }
    }
}

/// # Safety
/// `key` is an open handle or null.
pub unsafe fn type_of(key: *mut RedisModuleKey) -> Option<KeyType> {
    // SAFETY: the caller's promise.
    match unsafe { api!(RedisModule_KeyType)(key) } as isize {
        raw::REDISMODULE_KEYTYPE_EMPTY => None,
        raw::REDISMODULE_KEYTYPE_STREAM => Some(KeyType::Stream),
        raw::REDISMODULE_KEYTYPE_HASH => Some(KeyType::Hash),
        raw::REDISMODULE_KEYTYPE_STRING => Some(KeyType::String),
        raw::REDISMODULE_KEYTYPE_MODULE => Some(KeyType::Module),
        _ => Some(KeyType::Other),
    }
}

pub fn info(context: &Context, key: &[u8]) -> Option<KeyInfo> {
    // SAFETY: the handle is open, and only read.
    unsafe {
        let key = OpenKey::new(context, key)?;
        Some(KeyInfo {
            kind: type_of(key.0)?,
            length: api!(RedisModule_ValueLength)(key.0) as u64,
            expires: api!(RedisModule_GetExpire)(key.0) != i64::from(raw::REDISMODULE_NO_EXPIRE),
        })
    }
}

pub fn expires_at_ms(context: &Context, key: &[u8]) -> Option<u64> {
    // SAFETY: the handle is open, and only read.
    unsafe {
        let key = OpenKey::new(context, key)?;
        if let Some(absolute) = optional_api!(RedisModule_GetAbsExpire) {
            return absolute(key.0).try_into().ok();
        }
        // Redis 6.2.6 tells only the time left, so the clock must not move during the call.
        let (now, time_left) = (api!(RedisModule_Milliseconds), api!(RedisModule_GetExpire));
        let readings = std::iter::repeat_with(|| (now(), time_left(key.0), now()));
        let (now_ms, left_ms, _) = readings
            .take(MOST_READINGS)
            .find(|(before, _, after)| before == after)?;
        Some(now_ms as u64 + u64::try_from(left_ms).ok()?)
    }
}

/// The database that the context really looks in, from 7.0, if it has this key.
pub fn db_of(context: &Context, key: &[u8]) -> Option<Db> {
    // SAFETY: the handle is open, and only read.
    unsafe {
        let key = OpenKey::new(context, key)?;
        Some(optional_api!(RedisModule_GetDbIdFromModuleKey)?(key.0) as Db)
    }
}

pub fn without_touching(context: &Context, key: &[u8], reads: &mut dyn FnMut()) {
    // Each stays -1 unless the eviction policy uses it, and setting -1 changes nothing.
    let (mut idle_ms, mut frequency) = (-1, -1);
    // SAFETY: the handle is open, and is closed before `reads` runs.
    unsafe {
        if let Some(key) = OpenKey::new(context, key) {
            api!(RedisModule_GetLRU)(key.0, &mut idle_ms);
            api!(RedisModule_GetLFU)(key.0, &mut frequency);
        }
    }
    reads();
    // Opened anew, because the key may have expired during the reads.
    // SAFETY: the handle is open, no command runs, and both values came from the server.
    unsafe {
        if let Some(key) = OpenKey::new(context, key) {
            api!(RedisModule_SetLFU)(key.0, frequency);
            // Use the first value that reads back correctly. At worst the key counts as just used.
            for attempt in [idle_ms, valkey::misread_as(idle_ms), 0] {
                let mut stored_ms = -1;
                api!(RedisModule_SetLRU)(key.0, attempt);
                api!(RedisModule_GetLRU)(key.0, &mut stored_ms);
                if stored_ms.abs_diff(idle_ms) <= LRU_TOLERANCE_MS {
                    break;
                }
            }
        }
    }
}
