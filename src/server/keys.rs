//! Direct looks at keys: type, stream entries, the key space, eviction standing.

use super::context::Context;
use super::string::{OwnedString, bytes_of};
use super::{OK, valkey};
use crate::host::{Db, Direction, Entry, EntryVisitor, KeyInfo, KeyType, ScanCursor};
use crate::shield::shielded;
use crate::stream::Id;
use crate::value::Strings;
use redis_module::raw::{
    self, RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleStreamID,
    RedisModuleString,
};
use std::ffi::{c_int, c_void};
use std::ops::RangeInclusive;
use std::ptr::null_mut;

/// Hash buckets for each call of [`scan`].
const BUCKETS_PER_SCAN: usize = 16;

const LRU_TOLERANCE_MS: u64 = 5000;

/// From 7.2 a key can be opened with no side effects at all.
pub fn looks_leave_no_trace() -> bool {
    // SAFETY: only reads the pointer.
    unsafe { optional_api!(RedisModule_GetOpenKeyModesAll).is_some() }
}

/// Closing it also stops its stream iterator.
struct OpenKey(*mut RedisModuleKey);

impl OpenKey {
    fn new(context: &Context, key: &[u8]) -> Option<Self> {
        let mode = if looks_leave_no_trace() {
            raw::REDISMODULE_READ
                | raw::REDISMODULE_OPEN_KEY_NOTOUCH
                | raw::REDISMODULE_OPEN_KEY_NOEFFECTS
        } else {
            // A lookup for writing counts no hit or miss and fires no `keymiss`. Nothing is
            // written, and the module's options keep the close from signalling a change.
            raw::REDISMODULE_WRITE | raw::REDISMODULE_OPEN_KEY_NOTOUCH
        };
        let name = OwnedString::new(key);
        // SAFETY: the context is valid, and the handle takes its own reference to the name.
        let handle = unsafe { api!(RedisModule_OpenKey)(context.raw(), name.raw(), mode as c_int) };
        (!handle.is_null()).then(|| Self(handle))
    }
}

impl Drop for OpenKey {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { api!(RedisModule_CloseKey)(self.0) }
    }
}

/// # Safety
/// `key` is an open handle or null.
unsafe fn type_of(key: *mut RedisModuleKey) -> Option<KeyType> {
    // SAFETY: the caller's promise.
    match unsafe { api!(RedisModule_KeyType)(key) } as isize {
        raw::REDISMODULE_KEYTYPE_EMPTY => None,
        raw::REDISMODULE_KEYTYPE_STREAM => Some(KeyType::Stream),
        raw::REDISMODULE_KEYTYPE_HASH => Some(KeyType::Hash),
        _ => Some(KeyType::Other),
    }
}

pub fn info(context: &Context, key: &[u8]) -> Option<KeyInfo> {
    let key = OpenKey::new(context, key)?;
    // SAFETY: the handle is open.
    unsafe {
        Some(KeyInfo {
            kind: type_of(key.0)?,
            length: api!(RedisModule_ValueLength)(key.0) as u64,
            expires: api!(RedisModule_GetExpire)(key.0) != i64::from(raw::REDISMODULE_NO_EXPIRE),
        })
    }
}

/// The database that the context really looks in, from 7.0, if it has this key.
pub fn db_of(context: &Context, key: &[u8]) -> Option<Db> {
    let key = OpenKey::new(context, key)?;
    // SAFETY: the handle is open.
    Some(unsafe { optional_api!(RedisModule_GetDbIdFromModuleKey)?(key.0) } as Db)
}

struct CurrentEntry<'a> {
    key: &'a OpenKey,
    id: Id,
    field_count: usize,
}

impl Entry for CurrentEntry<'_> {
    fn id(&self) -> Id {
        self.id
    }

    fn field_count(&self) -> usize {
        self.field_count
    }

    fn read_fields(&mut self, pairs: usize, into: &mut Strings) {
        for _ in 0..pairs.min(self.field_count) {
            let (mut name, mut value) = (null_mut(), null_mut());
            // SAFETY: the iterator is on this entry, and both strings are ours if it succeeds.
            let pair = unsafe {
                if api!(RedisModule_StreamIteratorNextField)(self.key.0, &mut name, &mut value)
                    != OK
                {
                    return;
                }
                [OwnedString::adopt(name), OwnedString::adopt(value)]
            };
            pair.iter()
                .flatten()
                .for_each(|string| into.push(string.bytes()));
        }
    }
}

pub fn entries(
    context: &Context,
    key: &[u8],
    ids: RangeInclusive<Id>,
    direction: Direction,
    visit: &mut EntryVisitor,
) {
    let Some(key) = OpenKey::new(context, key).filter(|_| !ids.is_empty()) else {
        return;
    };
    let [mut start, mut end] = [ids.start(), ids.end()].map(|id| RedisModuleStreamID {
        ms: id.ms,
        seq: id.seq,
    });
    let flags = match direction {
        Direction::OldestFirst => 0,
        Direction::NewestFirst => raw::REDISMODULE_STREAM_ITERATOR_REVERSE as c_int,
    };
    // SAFETY: the handle is open; the server checks that it is a stream.
    if unsafe { api!(RedisModule_StreamIteratorStart)(key.0, flags, &mut start, &mut end) } != OK {
        return;
    }
    let (mut id, mut field_count) = (start, 0);
    // SAFETY: the iterator is started, and the visitor leaves the stream as it is.
    while unsafe { api!(RedisModule_StreamIteratorNextID)(key.0, &mut id, &mut field_count) } == OK
    {
        let mut entry = CurrentEntry {
            key: &key,
            id: Id::new(id.ms, id.seq),
            field_count: field_count as usize,
        };
        if visit(&mut entry).is_break() {
            break;
        }
        // The iterator does not skip unread fields by itself: it would take one for the next ID,
        // and the server would abort.
        // SAFETY: the iterator is on an entry, and null asks for no copy.
        while unsafe { api!(RedisModule_StreamIteratorNextField)(key.0, null_mut(), null_mut()) }
            == OK
        {}
    }
    // SAFETY: the iterator is started.
    unsafe { api!(RedisModule_StreamIteratorStop)(key.0) };
}

struct ServerCursor(*mut RedisModuleScanCursor);

impl Drop for ServerCursor {
    fn drop(&mut self) {
        // SAFETY: the cursor is ours.
        unsafe { api!(RedisModule_ScanCursorDestroy)(self.0) }
    }
}

type KeyVisitor<'a> = &'a mut dyn FnMut(&[u8], KeyType);

pub fn scan(context: &Context, cursor: &mut ScanCursor, mut visit: KeyVisitor) -> bool {
    unsafe extern "C" fn on_key(
        _: *mut RedisModuleCtx,
        name: *mut RedisModuleString,
        key: *mut RedisModuleKey,
        visit: *mut c_void,
    ) {
        let _ = shielded(|| {
            // SAFETY: `visit` is what `scan` passed, and the rest is valid during this call.
            unsafe {
                (*visit.cast::<KeyVisitor>())(
                    bytes_of(name),
                    type_of(key).unwrap_or(KeyType::Other),
                )
            };
            Ok(())
        });
    }

    let create = || {
        // SAFETY: takes no arguments.
        let cursor = unsafe { api!(RedisModule_ScanCursorCreate)() };
        Box::new(ServerCursor(cursor)) as _
    };
    let Some(cursor) = cursor
        .0
        .get_or_insert_with(create)
        .downcast_ref::<ServerCursor>()
    else {
        return false;
    };
    let visit = (&raw mut visit).cast();
    // SAFETY: the context and the cursor are valid, and `visit` outlives the calls.
    (0..BUCKETS_PER_SCAN).all(
        |_| unsafe { api!(RedisModule_Scan)(context.raw(), cursor.0, Some(on_key), visit) } != 0,
    )
}

pub fn unnoticed(context: &Context, key: &[u8], reads: &mut dyn FnMut()) {
    // Each stays -1 unless the eviction policy uses it, and setting -1 changes nothing.
    let (mut idle_ms, mut frequency) = (-1, -1);
    if let Some(key) = OpenKey::new(context, key) {
        // SAFETY: the handle is open.
        unsafe {
            api!(RedisModule_GetLRU)(key.0, &mut idle_ms);
            api!(RedisModule_GetLFU)(key.0, &mut frequency);
        }
    }
    reads();
    // Opened anew, because the key may have expired during the reads.
    if let Some(key) = OpenKey::new(context, key) {
        // SAFETY: the handle is open, and both values came from the server.
        unsafe {
            api!(RedisModule_SetLFU)(key.0, frequency);
            // The first that reads back right; at worst the key counts as just used.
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
