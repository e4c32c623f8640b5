//! What each command can do to a stream's size.

use super::{GroupVerb, ReadSyntax, Request, Words, asks_for_new};
use crate::base::text::parse_number;

impl Request {
    /// Calls `note` with each key that the command may change, and how. The change is not certain:
    /// the command may fail, run in any database, or be queued and run much later.
    #[inline(always)]
    pub fn changes(&self, words: &impl Words, mut note: impl FnMut(&[u8], Change)) {
        let (first, second) = (words.word(1), || words.word(2));
        match self {
            Self::Add(_) => note(first, Change::added_by(words)),
            Self::Acknowledge { .. } => {
                let entries = words.count().saturating_sub(3) as u64;
                note(
                    first,
                    Change::Acknowledged {
                        group: second(),
                        entries,
                    },
                );
            }
            Self::Read(read) => note_read(read, words, note),
            Self::UnknownRead(Some(target)) => {
                let change = Change::Read {
                    group: words.word(target.group),
                    consumer: words.word(target.group + 1),
                    count: u64::MAX,
                };
                (target.keys.clone()).for_each(|key| note(words.word(key), change));
            }
            Self::Claim(claim) => note(
                first,
                Change::Claimed {
                    group: second(),
                    consumer: words.word(3),
                    entries: claim.entries,
                    is_forced: claim.is_forced,
                },
            ),
            Self::AutoClaim => {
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
            Self::Release(_) => note(first, Change::Grew(words.count() as u64)),
            Self::Group(GroupVerb::Create) => note(second(), Change::GroupCreated),
            Self::Group(GroupVerb::CreateConsumer) => note(second(), Change::Grew(1)),
            Self::Group(GroupVerb::SetId) => note(
                second(),
                Change::Repositioned {
                    group: words.word(3),
                },
            ),
            Self::Group(_) => note(second(), Change::GroupShrank),
            Self::Delete => (1..words.count()).for_each(|key| note(words.word(key), Change::Left)),
            Self::Rename | Self::Copy => {
                note(second(), Change::ArrivedFrom { key: first });
                note(first, Change::Left);
            }
            Self::Move => note(first, Change::ArrivedFrom { key: first }),
            Self::Restore if may_be_stream(words.word(3)) => {
                note(
                    first,
                    Change::Restored {
                        bytes: words.word(3).len(),
                    },
                );
            }
            Self::Restore => note(first, Change::Left),
            Self::Migrate
            | Self::UnknownRead(None)
            | Self::Trim(_)
            | Self::DeleteEntries
            | Self::LogIn
            | Self::BeginTransaction
            | Self::EndTransaction
            | Self::Script
            | Self::Watch
            | Self::Acl
            | Self::Module
            | Self::Client => {}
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

impl Change<'_> {
    /// Of an `XADD`. Counted from the end, its values are every second word, whatever the options.
    #[inline(always)]
    pub fn added_by(words: &impl Words) -> Self {
        let (mut place, mut bytes) = (words.count(), 0);
        while place > 4 {
            bytes += words.word(place - 1).len() as u64;
            place -= 2;
        }
        Self::Added { bytes }
    }
}

fn note_read(read: &ReadSyntax, words: &impl Words, mut note: impl FnMut(&[u8], Change)) {
    let (group, consumer) = (words.word(read.group), words.word(read.group + 1));
    let count = read.options.count.unwrap_or(u64::MAX);
    for (key, id) in read.keys.clone().zip(read.ids()) {
        let key = words.word(key);
        let change = match !read.options.no_ack && asks_for_new(words.word(id)) {
            true => Change::Read {
                group,
                consumer,
                count,
            },
            false => Change::Grew(1),
        };
        note(key, change);
        if read.options.claim_ms.is_some() {
            note(
                key,
                Change::Moved {
                    group,
                    entries: count,
                },
            );
        }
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
        let words = (words[0], &words[1..]);
        let request = Request::parse(words.0, &words).unwrap();
        request.changes(&words, |key, change| {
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
        assert_eq!(
            changes("XREADGROUP GROUP g c NEWOPTION STREAMS a >"),
            [read("a", "g", u64::MAX)]
        );
        for broken in ["XREADGROUP", "XREADGROUP GROUP", "XREADGROUP STREAMS a"] {
            assert_eq!(changes(broken), [""; 0]);
        }
    }
}
