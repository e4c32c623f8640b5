//! The arguments of `XREADGROUP` and `XREAD`.

use super::Words;
use crate::base::id::Id;
use crate::base::text::{parse_integer, parse_number};
use std::ops::Range;

/// A longer timeout overflows on some servers.
const LONGEST_BLOCK_MS: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    pub count: Option<u64>,
    /// 0 is for ever.
    pub block_ms: Option<u64>,
    pub no_ack: bool,
    /// The least idle time of `CLAIM`, from Redis 8.4.
    pub claim_ms: Option<u64>,
    /// `MAXCOUNT` and `MAXSIZE`, from Redis 8.10: the entries and the bytes of the whole reply.
    pub max_count: Option<u64>,
    pub max_size: Option<u64>,
}

impl ReadOptions {
    pub fn limit_whole_reply(&self) -> bool {
        self.max_count.is_some() || self.max_size.is_some()
    }
}

/// Whether a read from `id` asks for new entries. The server takes the largest ID for `>`.
pub fn asks_for_new(id: &[u8]) -> bool {
    id == b">" || (id.len() > 40 && Id::parse(id) == Some(Id::MAX))
}

/// The options, and the places of the rest among the command's words, its name included.
pub struct ReadSyntax {
    pub options: ReadOptions,
    /// The consumer follows it. 0 for `XREAD`.
    pub group: usize,
    /// The same, unless `GROUP` is given again. The last one applies.
    pub first_group: usize,
    /// As many IDs follow them.
    pub keys: Range<usize>,
}

impl ReadSyntax {
    #[inline]
    pub fn parse(words: &impl Words) -> Option<Self> {
        Self::parse_either(words).filter(|syntax| syntax.group > 0)
    }

    pub fn parse_xread(words: &impl Words) -> Option<Self> {
        Self::parse_either(words).filter(|Self { group, options, .. }| {
            *group == 0 && !options.no_ack && options.claim_ms.is_none()
        })
    }

    #[inline]
    fn parse_either(words: &impl Words) -> Option<Self> {
        let mut first_group = None;
        let (mut options, mut group, mut next, count) =
            (ReadOptions::default(), 0, 1, words.count());
        let value = |next: usize| parse_integer(words.word(next + 1));
        let positive = |next| {
            u64::try_from(value(next)?)
                .ok()
                .filter(|&number| number > 0)
        };
        loop {
            let word = words.word(next);
            let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
            if is("GROUP") {
                (group, next) = (next + 1, next + 1);
                first_group.get_or_insert(group);
            } else if is("STREAMS") {
                break;
            } else if is("COUNT") {
                options.count = value(next).map(|_| positive(next))?;
            } else if is("BLOCK") {
                options.block_ms = Some(
                    u64::try_from(value(next)?)
                        .ok()
                        .filter(|&ms| ms < LONGEST_BLOCK_MS)?,
                );
            } else if is("CLAIM") {
                options.claim_ms =
                    Some(parse_number(words.word(next + 1)).filter(|_| value(next).is_some())?);
            } else if is("MAXCOUNT") {
                options.max_count = Some(positive(next)?);
            } else if is("MAXSIZE") {
                options.max_size = Some(positive(next)?);
            } else if is("NOACK") {
                (options.no_ack, next) = (true, next - 1);
            } else {
                return None;
            }
            next += 2;
        }
        if options.max_count.is_some() && options.max_count < options.count {
            return None;
        }
        let rest = count
            .checked_sub(next + 1)
            .filter(|&rest| rest > 0 && rest % 2 == 0)?;
        Some(Self {
            options,
            group,
            first_group: first_group.unwrap_or(0),
            keys: next + 1..next + 1 + rest / 2,
        })
    }

    pub fn ids(&self) -> Range<usize> {
        self.keys.end..self.keys.end + self.keys.len()
    }

    pub fn has_usual_ids(&self, words: &impl Words) -> bool {
        let is_usual = |id: &[u8]| id == b">" || Id::parse(id).is_some();
        self.ids().all(|place| is_usual(words.word(place)))
    }

    pub fn target(&self) -> ReadTarget {
        ReadTarget {
            group: self.group,
            keys: self.keys.clone(),
        }
    }
}

/// The places of a read's group and of its keys.
#[derive(Clone)]
pub struct ReadTarget {
    pub group: usize,
    pub keys: Range<usize>,
}

impl ReadTarget {
    /// For a read that is not understood.
    pub(super) fn guess(words: &impl Words) -> Option<Self> {
        let find =
            |from: usize, keyword| (from..words.count()).find(|&place| words.is(place, keyword));
        let group = find(1, "GROUP")? + 1;
        let first = find(group + 2, "STREAMS")? + 1;
        Some(Self {
            group,
            keys: first..first + (words.count() - first) / 2,
        })
    }
}
