//! The native commands that the command filter knows, and what each can do to a stream's size.

use crate::base::text::parse_number;

/// A command's words, fetched one at a time: most commands are dismissed by the first.
pub trait Words {
    fn count(&self) -> usize;
    /// Empty past the end.
    fn word(&self, index: usize) -> &[u8];

    fn is(&self, index: usize, keyword: &str) -> bool {
        self.word(index).eq_ignore_ascii_case(keyword.as_bytes())
    }
}

/// A command that the module runs itself: its name, and its arguments.
impl Words for (&[u8], &[&[u8]]) {
    fn count(&self) -> usize {
        1 + self.1.len()
    }

    fn word(&self, index: usize) -> &[u8] {
        let argument = |index| self.1.get(index).copied().unwrap_or_default();
        index.checked_sub(1).map_or(self.0, argument)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Native {
    Delete,
    Group,
    Add,
    Trim,
    /// `XDELEX`, which can end pending entries too.
    DeleteEntries,
    Read,
    Acknowledge,
    Claim,
    AutoClaim,
    Release,
    Rename,
    Copy,
    Move,
    Restore,
    Migrate,
    BeginTransaction,
    EndTransaction,
    Script,
    Watch,
    Acl,
    Module,
    Client,
    LogIn,
}

impl Native {
    /// This runs for every command that the server gets.
    #[inline(always)]
    pub fn of(name: &[u8]) -> Option<Self> {
        // Setting this bit makes a letter lower case, and turns no other byte into a letter.
        let is = |lower: &[u8]| {
            name.iter()
                .zip(lower)
                .all(|(byte, letter)| byte | 0x20 == *letter)
        };
        Some(match name.len() {
            3 if is(b"del") => Native::Delete,
            3 if is(b"acl") => Native::Acl,
            4 if is(b"xadd") => Native::Add,
            4 if is(b"xack") => Native::Acknowledge,
            4 if is(b"exec") => Native::EndTransaction,
            4 if is(b"copy") => Native::Copy,
            4 if is(b"move") => Native::Move,
            4 if is(b"eval") => Native::Script,
            4 if is(b"auth") => Native::LogIn,
            5 if is(b"hello") => Native::LogIn,
            5 if is(b"xtrim") => Native::Trim,
            6 if is(b"xdelex") => Native::DeleteEntries,
            5 if is(b"multi") => Native::BeginTransaction,
            5 if is(b"xnack") => Native::Release,
            5 if is(b"fcall") => Native::Script,
            5 if is(b"watch") => Native::Watch,
            6 if is(b"module") => Native::Module,
            6 if is(b"unlink") => Native::Delete,
            6 if is(b"xgroup") => Native::Group,
            6 if is(b"xclaim") => Native::Claim,
            6 if is(b"rename") => Native::Rename,
            6 if is(b"client") => Native::Client,
            7 if is(b"xackdel") => Native::Acknowledge,
            7 if is(b"discard") => Native::EndTransaction,
            7 if is(b"restore") => Native::Restore,
            7 if is(b"migrate") => Native::Migrate,
            7 if is(b"evalsha") || name.eq_ignore_ascii_case(b"eval_ro") => Native::Script,
            8 if name.eq_ignore_ascii_case(b"fcall_ro") => Native::Script,
            10 if name.eq_ignore_ascii_case(b"evalsha_ro") => Native::Script,
            8 if is(b"renamenx") => Native::Rename,
            10 if is(b"xreadgroup") => Native::Read,
            10 if is(b"xautoclaim") => Native::AutoClaim,
            14 if is(b"restore-asking") => Native::Restore,
            _ => return None,
        })
    }

    /// Calls `note` with each key that the command may change, and how. The change is not certain:
    /// the command may fail, run in any database, or be queued and run much later.
    #[inline(always)]
    pub fn changes(self, words: &impl Words, mut note: impl FnMut(&[u8], Change)) {
        let (first, second) = (words.word(1), || words.word(2));
        match self {
            Native::Add => note(
                first,
                Change::Added {
                    bytes: added_bytes(words),
                },
            ),
            Native::Acknowledge => {
                let entries = words.count().saturating_sub(3) as u64;
                note(
                    first,
                    Change::Acknowledged {
                        group: second(),
                        entries,
                    },
                );
            }
            Native::Read => note_read(words, note),
            Native::Claim => note(first, claim(words)),
            Native::AutoClaim => {
                let option = (6..words.count()).rfind(|&index| words.is(index, "COUNT"));
                let count = option.and_then(|index| parse_number(words.word(index + 1)));
                note(
                    first,
                    Change::Moved {
                        group: second(),
                        entries: count.unwrap_or(100),
                    },
                );
            }
            // With `FORCE`, each ID may become pending.
            Native::Release => note(first, Change::Grew(words.count() as u64)),

            Native::Group if words.is(1, "CREATE") => note(second(), Change::GroupCreated),
            Native::Group if words.is(1, "CREATECONSUMER") => note(second(), Change::Grew(1)),
            Native::Group if words.is(1, "SETID") => note(
                second(),
                Change::Repositioned {
                    group: words.word(3),
                },
            ),
            Native::Group => note(second(), Change::GroupShrank),
            Native::Delete => {
                (1..words.count()).for_each(|key| note(words.word(key), Change::Left))
            }
            Native::Rename | Native::Copy => {
                note(second(), Change::ArrivedFrom { key: first });
                note(first, Change::Left);
            }
            Native::Move => note(first, Change::ArrivedFrom { key: first }),
            Native::Restore if may_be_stream(words.word(3)) => {
                note(
                    first,
                    Change::Restored {
                        bytes: words.word(3).len(),
                    },
                );
            }
            Native::Restore => note(first, Change::Left),
            Native::Migrate
            | Native::Trim
            | Native::DeleteEntries
            | Native::LogIn
            | Native::BeginTransaction
            | Native::EndTransaction
            | Native::Script
            | Native::Watch
            | Native::Acl
            | Native::Module
            | Native::Client => {}
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    /// One entry.
    Added {
        bytes: u64,
    },
    /// Up to `count` new entries become pending.
    Read {
        group: &'a [u8],
        consumer: &'a [u8],
        count: u64,
    },
    /// Entries are claimed. With `FORCE` they may be newly pending, which is how a replica receives
    /// every delivery.
    Claimed {
        group: &'a [u8],
        consumer: &'a [u8],
        entries: u64,
        is_forced: bool,
    },
    Acknowledged {
        group: &'a [u8],
        entries: u64,
    },
    /// A group or a consumer gains up to this many pending entries and consumers.
    Grew(u64),
    GroupCreated,
    /// Up to this many pending entries go to one consumer, which may be new.
    Moved {
        group: &'a [u8],
        entries: u64,
    },
    Repositioned {
        group: &'a [u8],
    },
    /// A group is destroyed, or loses a consumer.
    GroupShrank,
    Restored {
        bytes: usize,
    },
    ArrivedFrom {
        key: &'a [u8],
    },
    /// The name may no longer belong to the stream.
    Left,
}

/// The size of the values of an `XADD`. Counted from the end, they are every second word, whatever the options.
#[inline(always)]
pub fn added_bytes(words: &impl Words) -> u64 {
    let (mut place, mut bytes) = (words.count(), 0);
    while place > 4 {
        bytes += words.word(place - 1).len() as u64;
        place -= 2;
    }
    bytes
}

/// `XREADGROUP [options] STREAMS key… id…`, with `GROUP group consumer` among the options.
fn note_read(words: &impl Words, mut note: impl FnMut(&[u8], Change)) {
    let (mut group, mut consumer, mut count, mut no_ack) = (&[][..], &[][..], u64::MAX, false);
    let (mut next, mut claims) = (1, false);
    while next < words.count() && !words.is(next, "STREAMS") {
        if words.is(next, "GROUP") {
            (group, consumer) = (words.word(next + 1), words.word(next + 2));
            next += 2;
        } else if words.is(next, "COUNT") {
            let given = parse_number(words.word(next + 1));
            count = given.filter(|&count| count > 0).unwrap_or(u64::MAX);
        } else if words.is(next, "NOACK") {
            no_ack = true;
        } else if words.is(next, "CLAIM") {
            claims = true;
        }
        next += 1;
    }
    let streams = words.count().saturating_sub(next + 1) / 2;
    for key in next + 1..=next + streams {
        let change = if no_ack
            || !matches!(
                words.word(key + streams),
                b">" | b"18446744073709551615-18446744073709551615"
            ) {
            Change::Grew(1)
        } else {
            Change::Read {
                group,
                consumer,
                count,
            }
        };
        note(words.word(key), change);
        if claims {
            note(
                words.word(key),
                Change::Moved {
                    group,
                    entries: count,
                },
            );
        }
    }
}

/// `XCLAIM key group consumer min-idle id… [options]`.
fn claim(words: &impl Words) -> Change<'_> {
    let is_id = |&index: &usize| words.word(index).first().is_some_and(u8::is_ascii_digit);
    let entries = (5..words.count()).take_while(is_id).count();
    Change::Claimed {
        group: words.word(2),
        consumer: words.word(3),
        entries: entries as u64,
        is_forced: (5 + entries..words.count()).any(|index| words.is(index, "FORCE")),
    }
}

/// The first byte of a `DUMP` is its type. These are the ones known not to be streams.
fn may_be_stream(payload: &[u8]) -> bool {
    !matches!(payload.first(), None | Some(0..=14 | 16..=18 | 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(line: &str) -> Vec<String> {
        let words: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        let mut found = Vec::new();
        let native = Native::of(words[0]).unwrap();
        native.changes(&(words[0], &words[1..]), |key, change| {
            found.push(format!("{} {change:?}", key.escape_ascii()));
        });
        found
    }

    fn read(key: &str, group: &str, count: u64) -> String {
        let (group, consumer) = (group.as_bytes(), &b"c"[..]);
        format!(
            "{key} {:?}",
            Change::Read {
                group,
                consumer,
                count
            }
        )
    }

    #[test]
    fn a_read_is_understood_whatever_its_order_and_names() {
        assert_eq!(
            changes("xreadgroup COUNT 5 BLOCK 0 group STREAMS c streams a b > 0"),
            [read("a", "STREAMS", 5), "b Grew(1)".into()]
        );
        assert_eq!(
            changes("XREADGROUP GROUP g c COUNT 0 STREAMS a >"),
            [read("a", "g", u64::MAX)]
        );
        assert_eq!(
            changes("XREADGROUP GROUP g c NOACK STREAMS a >"),
            ["a Grew(1)"]
        );
        for broken in ["XREADGROUP", "XREADGROUP GROUP", "XREADGROUP STREAMS a"] {
            assert_eq!(changes(broken), [""; 0]);
        }
    }
}
