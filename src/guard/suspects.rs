//! The names that may belong to a stream with groups, in any database: a Bloom filter of two bits
//! a name. It may say yes wrongly, which costs a lookup, but never no. A `DEL` of any other name
//! pays only for the hash.

use foldhash::fast::FixedState;
use std::cell::Cell;
use std::hash::{BuildHasher, Hasher};

const WORDS: usize = 1 << 14;
const BITS: u64 = WORDS as u64 * 64;

pub struct Suspects {
    words: Box<[Cell<u64>; WORDS]>,
    set_bits: Cell<u64>,
    /// How many bits the last scan from empty left set.
    needed_bits: Cell<Option<u64>>,
    /// Until a scan has covered the data, every name is suspect.
    is_complete: Cell<bool>,
}

impl Default for Suspects {
    fn default() -> Self {
        Self {
            words: Box::new([const { Cell::new(0) }; WORDS]),
            set_bits: Cell::new(0),
            needed_bits: Cell::new(None),
            is_complete: Cell::new(false),
        }
    }
}

impl Suspects {
    #[inline(always)]
    fn bits(&self, name: &[u8]) -> (&Cell<u64>, u64) {
        let mut hasher = FixedState::default().build_hasher();
        hasher.write(name);
        let hash = hasher.finish();
        let mask = (1 << (hash % 64)) | (1 << (hash >> 58));
        (&self.words[(hash >> 6) as usize % WORDS], mask)
    }

    #[inline(always)]
    pub fn may_contain(&self, name: &[u8]) -> bool {
        let (word, mask) = self.bits(name);
        word.get() & mask == mask || !self.is_complete.get()
    }

    pub fn insert(&self, name: &[u8]) {
        let (word, mask) = self.bits(name);
        let added = mask & !word.replace(word.get() | mask);
        self.set_bits
            .set(self.set_bits.get() + u64::from(added.count_ones()));
    }

    pub fn set_complete(&self, is_complete: bool) {
        self.is_complete.set(is_complete);
        if is_complete && self.needed_bits.get().is_none() {
            self.needed_bits.set(Some(self.set_bits.get()));
        }
    }

    /// Bits are never cleared one by one. Once names that are long gone would slow down too many
    /// commands, this empties the table and answers true: it then needs a scan.
    pub fn clear_if_stale(&self) -> bool {
        let is_stale = self
            .needed_bits
            .get()
            .is_some_and(|needed| self.set_bits.get() > needed + BITS / 8);
        if is_stale {
            self.words.iter().for_each(|word| word.set(0));
            self.set_bits.set(0);
            self.needed_bits.set(None);
            self.is_complete.set(false);
        }
        is_stale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_never_misses_a_name_and_seldom_invents_one() {
        let suspects = Suspects::default();
        assert!(suspects.may_contain(b"before any scan"));
        suspects.set_complete(true);
        let names = |prefix: &'static str, count| {
            (0..count).map(move |n| format!("{prefix}:{n}").into_bytes())
        };
        names("stream", 10_000).for_each(|name| suspects.insert(&name));
        assert!(names("stream", 10_000).all(|name| suspects.may_contain(&name)));
        assert!(
            names("key", 10_000)
                .filter(|name| suspects.may_contain(name))
                .count()
                < 40
        );
        assert!(!suspects.clear_if_stale());

        names("gone", 100_000).for_each(|name| suspects.insert(&name));
        assert!(suspects.clear_if_stale());
        assert!(suspects.may_contain(b"stream:1"));
    }
}
