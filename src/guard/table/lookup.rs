//! Finds the rows that a command matches.

use super::TABLE;
use crate::guard::request::{GuardedCommand, Request};

/// Each row that `words` match. A `COPY` can match two: it copies one key, and frees another.
pub fn requests<'a>(words: &'a [&'a [u8]]) -> impl Iterator<Item = Request<'a>> {
    let (name, args) = (words.first().copied(), words.get(1..).unwrap_or_default());
    rows_named(name.unwrap_or_default()).filter_map(move |command| {
        Some(Request {
            command,
            args,
            targets: (command.parse)(args)?,
        })
    })
}

/// The one that a stand-in can do something about.
pub fn request_with_remedy<'a>(words: &'a [&'a [u8]]) -> Option<Request<'a>> {
    requests(words).find(|request| request.command.remedy.exists())
}

#[inline(always)]
fn rows_named(name: &[u8]) -> impl Iterator<Item = &'static GuardedCommand> {
    // Setting this bit makes a letter lower case, and turns no other byte into a letter.
    let is_named = move |native: &[u8]| {
        native.len() == name.len()
            && native
                .iter()
                .zip(name)
                .all(|(letter, byte)| letter | 0x20 == byte | 0x20)
    };
    TABLE
        .iter()
        .filter(move |row| is_named(row.native.to_bytes()))
}

const BUCKETS: usize = 1024;

#[inline(always)]
const fn bucket_of(name: &[u8]) -> usize {
    match *name {
        [first, second, .., last] => {
            (name.len() * 67
                + (first & 31) as usize * 31
                + (second & 31) as usize * 7
                + (last & 31) as usize)
                % BUCKETS
        }
        _ => 0,
    }
}

/// Which buckets have a guarded command's name.
static IS_USED: [bool; BUCKETS] = {
    let (mut is_used, mut row) = ([false; BUCKETS], 0);
    while row < TABLE.len() {
        is_used[bucket_of(TABLE[row].native.to_bytes())] = true;
        row += 1;
    }
    is_used
};

/// It runs for every command that the server gets.
#[inline(always)]
pub fn first_row(name: &[u8]) -> Option<&'static GuardedCommand> {
    IS_USED[bucket_of(name)].then(|| rows_named(name).next())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_finds_every_row_in_either_case_and_nothing_else() {
        for row in TABLE {
            let name = row.native.to_bytes();
            for spelling in [name, &name.to_ascii_lowercase()] {
                let found =
                    first_row(spelling).map(|first| (first.native, first.has_only_first_key));
                assert_eq!(found, Some((row.native, row.has_only_first_key)));
            }
        }
        for other in ["", "GET", "DEX", "XCLAIM", "RESTORE-ASKING"] {
            assert!(first_row(other.as_bytes()).is_none(), "{other}");
        }
    }
}
