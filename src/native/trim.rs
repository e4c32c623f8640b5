//! The options with which `XADD` and `XTRIM` remove a stream's oldest entries.

use super::Words;
use crate::base::id::Id;
use crate::base::text::parse_integer;

/// What a client's trim keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// `MAXLEN`.
    Length(u64),
    /// `MINID`.
    From(Id),
}

#[derive(Clone, Copy, Debug)]
pub struct TrimSyntax {
    pub bound: Bound,
    /// The places of its keyword and its value among the command's words, the name included.
    pub keyword_place: usize,
    pub place: usize,
    /// True for `XADD`.
    pub adds: bool,
    /// With `~` the server removes whole nodes only, and no more entries than `limit`.
    pub is_approximate: bool,
    pub limit: Option<u64>,
}

impl TrimSyntax {
    /// `None` if the command trims nothing that a group is owed: it has no bound, a bad one, or `ACKED`.
    #[inline(always)]
    pub fn parse(words: &impl Words, adds: bool) -> Option<Self> {
        // An `XADD` with no option has its ID here, and every option starts with a letter.
        (words.word(2).first()? >= &b'A').then(|| Self::parse_options(words, adds))?
    }

    fn parse_options(words: &impl Words, adds: bool) -> Option<Self> {
        let number = |place| u64::try_from(parse_integer(words.word(place))?).ok();
        let (mut found, mut limit, mut next) = (None, None, 2);
        while let word @ [b'A'..=u8::MAX, ..] = words.word(next) {
            let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
            if is("MAXLEN") || is("MINID") {
                let (keyword_place, sign) = (next, words.word(next + 1));
                next += 1 + usize::from(sign == b"~" || sign == b"=");
                let bound = match is("MAXLEN") {
                    true => Bound::Length(number(next)?),
                    false => Bound::From(Id::parse(words.word(next))?),
                };
                found = Some((bound, keyword_place, next, sign == b"~"));
            } else if is("LIMIT") {
                next += 1;
                limit = Some(number(next)?);
            } else if is("IDMP") {
                next += 2;
            } else if is("IDMPAUTO") {
                next += 1;
            } else if is("ACKED") {
                return None;
            }
            next += 1;
        }
        // With fewer words the server's error names the command, which a stand-in would change.
        let (bound, keyword_place, place, is_approximate) =
            found.filter(|_| !adds || words.count() >= next + 3)?;
        Some(Self {
            bound,
            keyword_place,
            place,
            adds,
            is_approximate,
            limit,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_found_among_any_options_and_never_among_the_fields() {
        for (args, expected) in [
            ("s MAXLEN 5 * f v", Some((Bound::Length(5), 3))),
            (
                "s nomkstream maxlen ~ 5 LIMIT 9 * f v",
                Some((Bound::Length(5), 5)),
            ),
            (
                "s IDMP maxlen 1 DELREF MINID = 7-1 8 f v",
                Some((Bound::From(Id::new(7, 1)), 8)),
            ),
            ("s * MAXLEN 5", None),
            ("s NOMKSTREAM 1 MAXLEN 5", None),
            ("s MAXLEN 5 ACKED * f v", None),
            ("s MAXLEN -1 * f v", None),
            ("s MAXLEN 5 *", None),
        ] {
            let words: Vec<_> = args.split(' ').map(str::as_bytes).collect();
            let found = TrimSyntax::parse(&(&b"XADD"[..], &words[..]), true);
            assert_eq!(
                found.map(|trim| (trim.bound, trim.place)),
                expected,
                "{args}"
            );
        }
    }
}
