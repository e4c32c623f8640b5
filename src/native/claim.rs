//! The IDs and options of `XCLAIM`, and of `XNACK`, which shares some.

use super::Words;
use crate::base::id::Id;
use crate::base::text::parse_integer;

/// The place of the first ID of an `XCLAIM`.
const FIRST_ID: usize = 5;

#[derive(Clone, Copy, Default)]
pub struct ClaimSyntax {
    /// How many IDs an `XCLAIM` names.
    pub entries: u64,
    /// It names IDs, and nothing follows them.
    pub is_plain: bool,
    /// `FORCE`: an entry that is not pending becomes so.
    pub is_forced: bool,
    /// `JUSTID`.
    pub has_ids_only: bool,
    /// `LASTID`.
    pub moves_group: bool,
    /// `RETRYCOUNT`.
    pub sets_count: bool,
    /// The longest `IDLE`, and the earliest `TIME`. The server takes a negative one for "now".
    pub idle_ms: Option<u64>,
    pub delivered_ms: Option<u64>,
}

impl ClaimSyntax {
    pub fn parse(words: &impl Words) -> Self {
        let is_id = |place: &usize| words.word(*place).first().is_some_and(u8::is_ascii_digit);
        let entries = (FIRST_ID..words.count()).take_while(is_id).count();
        let options = FIRST_ID + entries..words.count();
        let mut syntax = Self {
            entries: entries as u64,
            is_plain: entries > 0 && options.is_empty(),
            ..Self::default()
        };
        for place in options {
            let word = words.word(place);
            let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
            let value = || parse_integer(words.word(place + 1)).map(u64::try_from);
            syntax.is_forced |= is("FORCE");
            syntax.has_ids_only |= is("JUSTID");
            syntax.moves_group |= is("LASTID");
            syntax.sets_count |= is("RETRYCOUNT");
            if is("IDLE") {
                syntax.idle_ms = syntax.idle_ms.max(value().map(|ms| ms.unwrap_or(0)));
            } else if is("TIME") {
                let given = value().map(|ms| ms.unwrap_or(u64::MAX));
                syntax.delivered_ms = syntax.delivered_ms.into_iter().chain(given).min();
            }
        }
        syntax
    }

    pub fn sets_idle_time(&self) -> bool {
        self.idle_ms.is_some() || self.delivered_ms.is_some()
    }

    /// The earliest Unix time that its entries may then seem to have been delivered at.
    pub fn backdates_to_ms(&self, now_ms: impl FnOnce() -> u64) -> Option<u64> {
        let by_idle = self.idle_ms.map(|ms| now_ms().saturating_sub(ms));
        by_idle.into_iter().chain(self.delivered_ms).min()
    }

    pub fn ids(words: &impl Words) -> impl Iterator<Item = Id> {
        let is_value = |place: usize| {
            ["IDS", "IDLE", "TIME", "RETRYCOUNT", "LASTID"]
                .iter()
                .any(|option| words.is(place - 1, option))
        };
        (FIRST_ID..words.count())
            .filter(move |&place| !is_value(place))
            .filter_map(|place| Id::parse(words.word(place)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_found_after_the_ids_and_their_values_are_no_ids() {
        let line = "s FORCE TIME 0 1-1 2 idle 50 TIME 990 IDLE 7 RETRYCOUNT 3 LASTID 9-9";
        let args: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        let words = (&b"XCLAIM"[..], &args[..]);
        let syntax = ClaimSyntax::parse(&words);
        assert!(!syntax.is_forced && !syntax.is_plain && syntax.moves_group && syntax.sets_count);
        assert_eq!(syntax.backdates_to_ms(|| 1000), Some(950));
        assert!(ClaimSyntax::ids(&words).eq([Id::new(1, 1), Id::new(2, 0)]));
        assert!(ClaimSyntax::parse(&(words.0, &args[..6])).is_plain);
    }
}
