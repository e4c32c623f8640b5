//! Tells a dead-letter queue by what it holds, since any stream can be named as one.

use crate::base::value::Strings;
use crate::host::{Direction, Entry};
use crate::stream::{Id, Stream};
use std::ops::ControlFlow;

/// A record has at least this many fields, of which this is the first.
const RECORD_HEAD: (usize, &[u8]) = (8, b"dlq:source");

/// A record that was copied back into its own stream, `key`, is a message again.
pub fn is_dead_letter(entry: &mut dyn Entry, key: &[u8]) -> bool {
    let mut first = Strings::default();
    if entry.field_count() >= RECORD_HEAD.0 {
        entry.read_fields(1, &mut first);
    }
    first.get(0) == Some(RECORD_HEAD.1) && first.get(1) != Some(key)
}

/// Whether the stream's first and last entries are dead letters.
pub fn is_dead_letter_queue(stream: Stream) -> bool {
    [Direction::OldestFirst, Direction::NewestFirst]
        .into_iter()
        .all(|direction| {
            let mut is_record = false;
            stream
                .host
                .entries(stream.key, Id::MIN..=Id::MAX, direction, &mut |entry| {
                    is_record = is_dead_letter(entry, stream.key);
                    ControlFlow::Break(())
                });
            is_record
        })
}
