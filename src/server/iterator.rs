//! The server's stream iterator.

use super::OK;
use super::context::Context;
use super::keys::OpenKey;
use super::string::OwnedString;
use crate::base::value::Strings;
use crate::host::{Direction, Entry, EntryVisitor, FIELD_WORK};
use crate::stream::Id;
use redis_module::raw::{self, RedisModuleStreamID};
use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::ptr::null_mut;

/// The server allocates a string for each name and each value that is read.
const STRING_WORK: u64 = 64;

struct CurrentEntry<'a> {
    context: &'a Context,
    key: &'a OpenKey<'a>,
    id: Id,
    field_count: usize,
}

impl CurrentEntry<'_> {
    fn visit_fields(&mut self, pairs: usize, mut visit: impl FnMut(&[u8])) {
        for _ in 0..pairs.min(self.field_count) {
            let (mut name, mut value) = (null_mut(), null_mut());
            // SAFETY: the iterator is on this entry, and both strings are ours if it succeeds.
            let pair = unsafe {
                if api!(RedisModule_StreamIteratorNextField)(self.key.raw(), &mut name, &mut value)
                    != OK
                {
                    return;
                }
                [OwnedString::adopt(name), OwnedString::adopt(value)]
            };
            for bytes in pair.iter().flatten().map(OwnedString::bytes) {
                self.context.add_work(STRING_WORK + bytes.len() as u64);
                visit(bytes);
            }
        }
    }
}

impl Entry for CurrentEntry<'_> {
    fn id(&self) -> Id {
        self.id
    }

    fn field_count(&self) -> usize {
        self.field_count
    }

    fn payload_bytes(&mut self) -> usize {
        let mut total = 0;
        self.visit_fields(usize::MAX, |bytes| total += bytes.len());
        total
    }

    fn read_fields(&mut self, pairs: usize, into: &mut Strings) {
        self.visit_fields(pairs, |bytes| into.push(bytes));
    }
}

pub fn entries(
    context: &Context,
    key: &[u8],
    ids: RangeInclusive<Id>,
    direction: Direction,
    visit: &mut EntryVisitor,
) {
    // SAFETY: an `EntryVisitor` cannot reach the server, so it runs no command.
    let Some(key) = unsafe { OpenKey::new(context, key) }.filter(|_| !ids.is_empty()) else {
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
    if unsafe { api!(RedisModule_StreamIteratorStart)(key.raw(), flags, &mut start, &mut end) }
        != OK
    {
        return;
    }
    let (mut id, mut field_count) = (start, 0);
    // SAFETY: the iterator is started, and an `EntryVisitor` cannot reach the stream.
    while unsafe { api!(RedisModule_StreamIteratorNextID)(key.raw(), &mut id, &mut field_count) }
        == OK
    {
        context.add_work(field_count as u64 * FIELD_WORK);
        let mut entry = CurrentEntry {
            context,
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
        while unsafe {
            api!(RedisModule_StreamIteratorNextField)(key.raw(), null_mut(), null_mut())
        } == OK
        {}
    }
    // SAFETY: the iterator is started.
    unsafe { api!(RedisModule_StreamIteratorStop)(key.raw()) };
}
