//! Parses a command's words against its grammar, and gives handlers typed values.

use super::error::{Error, Result, refuse};
use super::grammar::{self, Arg, Shape};
use super::id::Id;
use super::text::{parse_number, shown};
use std::ops::{Range, RangeInclusive};

/// The range of a time in milliseconds or of a count: whatever fits the server's integers.
pub const ANY: RangeInclusive<u64> = 0..=i64::MAX as u64;
pub const POSITIVE: RangeInclusive<u64> = 1..=i64::MAX as u64;

pub struct Args<'a> {
    words: &'a [&'a [u8]],
    /// Each argument given, with the places of its values in `words`.
    given: Vec<(&'static Arg, Range<usize>)>,
}

impl<'a> Args<'a> {
    /// `words` are those after the command's name.
    pub fn parse(grammar: &'static [Arg], words: &'a [&'a [u8]]) -> Result<Self> {
        let mut args = Self {
            words,
            given: Vec::with_capacity(8),
        };
        args.read(grammar)?;
        grammar.iter().try_for_each(|arg| args.check(arg, None))?;
        Ok(args)
    }

    /// The places of the keys among `words`, up to the first word that does not parse. A command
    /// with such a word is refused, so it touches no key.
    pub fn keys(grammar: &'static [Arg], words: &'a [&'a [u8]]) -> Vec<usize> {
        let mut args = Self {
            words,
            given: Vec::new(),
        };
        let _ = args.read(grammar);
        args.key_places().collect()
    }

    pub fn key_places(&self) -> impl Iterator<Item = usize> {
        let keys = (self.given.iter()).filter(|(arg, _)| matches!(arg.shape, Shape::Key(_)));
        keys.flat_map(|(_, places)| places.clone())
    }

    pub fn has_key_after_keyword(&self) -> bool {
        (self.given.iter())
            .any(|(arg, _)| matches!(arg.shape, Shape::Key(_)) && arg.token.is_some())
    }

    fn read(&mut self, grammar: &'static [Arg]) -> Result<()> {
        let mut next = 0;
        for arg in grammar.iter().take_while(|arg| arg.is_positional()) {
            if next < self.words.len() {
                let end = if arg.multiple {
                    self.words.len()
                } else {
                    next + 1
                };
                self.given.push((arg, next..end));
                next = end;
            }
        }
        while let Some(word) = self.words.get(next) {
            let is_it = |arg: &Arg| {
                arg.token
                    .is_some_and(|token| word.eq_ignore_ascii_case(token.as_bytes()))
            };
            let Some(option) = grammar::find(grammar, &is_it) else {
                refuse!(
                    "unknown option {}; the arguments are: {}",
                    shown(word),
                    grammar::syntax(grammar)
                );
            };
            if self.has(option.label()) {
                refuse!("{} is given twice", option.label());
            }
            let values = next + 1..self.end_of_values(option, next + 1)?;
            next = values.end;
            self.given.push((option, values));
        }
        Ok(())
    }

    fn end_of_values(&self, option: &Arg, start: usize) -> Result<usize> {
        let length = match option.shape {
            Shape::Flag => Some(0),
            // This block is a count, followed by that many values.
            Shape::Block([_, list]) if list.multiple => self
                .words
                .get(start)
                .and_then(|count| parse_number(count))
                .filter(|&count| count > 0)
                .and_then(|count| usize::try_from(count).ok()?.checked_add(1)),
            // This block is repeated up to the end of the command.
            Shape::Block(parts) if option.multiple => Some(
                (self.words.len() - start)
                    .max(1)
                    .next_multiple_of(parts.len()),
            ),
            Shape::Block(parts) => Some(parts.len()),
            _ => Some(1),
        };
        length
            .filter(|&length| length <= self.words.len() - start)
            .map(|length| start + length)
            .ok_or_else(|| {
                Error::new(format!(
                    "{} is incomplete; write {}",
                    option.label(),
                    option.bare_syntax()
                ))
            })
    }

    /// The first given option within `arg`.
    fn first_given(&self, arg: &Arg) -> Option<&'static str> {
        if arg.token.is_some() || arg.is_positional() {
            return self.has(arg.label()).then_some(arg.label());
        }
        arg.parts().iter().find_map(|part| self.first_given(part))
    }

    /// Enforces what the grammar requires and what it makes exclusive.
    fn check(&self, arg: &Arg, needed_by: Option<&str>) -> Result<()> {
        let Some(first) = self.first_given(arg) else {
            return match needed_by {
                _ if arg.optional => Ok(()),
                Some(option) => refuse!("{option} needs {}", arg.bare_syntax()),
                None if arg.is_positional() => {
                    refuse!("wrong number of arguments: {} is missing", arg.name)
                }
                None => refuse!("this command needs {}", arg.bare_syntax()),
            };
        };
        match arg.shape {
            Shape::Block(parts) if arg.token.is_none() => parts
                .iter()
                .try_for_each(|part| self.check(part, Some(first))),
            Shape::OneOf(choices) => {
                let mut chosen = choices
                    .iter()
                    .filter_map(|choice| Some((choice, self.first_given(choice)?)));
                match (chosen.next(), chosen.next()) {
                    (_, Some((_, other))) => refuse!("{first} and {other} cannot be combined"),
                    (choice, None) => choice.map_or(Ok(()), |(choice, _)| self.check(choice, None)),
                }
            }
            _ => Ok(()),
        }
    }

    pub fn words(&self) -> &'a [&'a [u8]] {
        self.words
    }

    pub fn has(&self, label: &str) -> bool {
        self.given.iter().any(|(arg, _)| arg.label() == label)
    }

    /// Every value of an argument; empty if it is not given.
    pub fn all(&self, label: &str) -> &'a [&'a [u8]] {
        let found = self.given.iter().find(|(arg, _)| arg.label() == label);
        found.map_or(&[], |(_, places)| &self.words[places.clone()])
    }

    pub fn optional(&self, label: &str) -> Option<&'a [u8]> {
        self.all(label).first().copied()
    }

    pub fn bytes(&self, label: &str) -> Result<&'a [u8]> {
        self.optional(label).ok_or_else(|| missing(label))
    }

    pub fn optional_number(&self, label: &str, bounds: RangeInclusive<u64>) -> Result<Option<u64>> {
        self.optional(label)
            .map(|text| parse_bounded(label, text, bounds))
            .transpose()
    }

    pub fn number(&self, label: &str, bounds: RangeInclusive<u64>) -> Result<u64> {
        self.optional_number(label, bounds)?
            .ok_or_else(|| missing(label))
    }

    /// The IDs from a cursor on; all of them if it is not given.
    pub fn cursor(&self, label: &str) -> Result<RangeInclusive<Id>> {
        let start = self
            .optional(label)
            .map_or(Ok(Id::MIN), |text| parse_id(label, text))?;
        Ok(start..=Id::MAX)
    }

    pub fn range(&self, label: &str) -> Result<Option<RangeInclusive<Id>>> {
        let [start, end] = self.all(label) else {
            return Ok(None);
        };
        let bad = |text| {
            Error::new(format!(
                "{label} takes IDs such as 5, 5-1, (5-1, - and +, not {}",
                shown(text)
            ))
        };
        let first = Id::parse_start(start).ok_or_else(|| bad(start))?;
        Ok(Some(first..=Id::parse_end(end).ok_or_else(|| bad(end))?))
    }
}

fn missing(label: &str) -> Error {
    Error::new(format!("{label} is missing"))
}

pub fn parse_bounded(label: &str, text: &[u8], bounds: RangeInclusive<u64>) -> Result<u64> {
    match parse_number(text).filter(|number| bounds.contains(number)) {
        None => refuse!(
            "{label} must be an integer from {} to {}, not {}",
            bounds.start(),
            bounds.end(),
            shown(text)
        ),
        Some(number) => Ok(number),
    }
}

pub fn parse_id(label: &str, text: &[u8]) -> Result<Id> {
    Id::parse(text).ok_or_else(|| {
        Error::new(format!(
            "{label} must be a stream ID such as 5 or 5-1, not {}",
            shown(text)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::grammar::*;

    static GRAMMAR: &[Arg] = &[
        key("key", KeyUse::Read),
        one_of(
            "what",
            &[
                flag("ALL"),
                block("ids", &[integer("n"), text("id").multiple()]).after("IDS"),
            ],
        ),
        block(
            "dlq",
            &[
                key("dlq", KeyUse::Append).after("DLQ"),
                integer("n").after("MAX"),
            ],
        )
        .optional(),
        text("owner").after("FROM").optional(),
    ];

    fn words(line: &str) -> Vec<&[u8]> {
        line.split_whitespace().map(str::as_bytes).collect()
    }

    #[test]
    fn options_come_in_any_order_and_case_and_values_may_look_like_them() {
        let words = words("ALL from DLQ max 3 ids 2 MAX 7 dlq FROM");
        let args = Args::parse(GRAMMAR, &words).unwrap();
        assert_eq!(args.bytes("FROM").unwrap(), b"DLQ");
        assert_eq!(args.all("IDS").len(), 3);
        assert_eq!(Args::keys(GRAMMAR, &words), [0, 10]);
    }

    #[test]
    fn each_mistake_is_named() {
        for (line, message) in [
            ("", "wrong number of arguments: key is missing"),
            ("k", "this command needs ALL | IDS n id [id ...]"),
            ("k ALL all", "ALL is given twice"),
            ("k ALL IDS 1 5", "ALL and IDS cannot be combined"),
            ("k IDS 2 5", "IDS is incomplete; write IDS n id [id ...]"),
            (
                "k IDS 18446744073709551615",
                "IDS is incomplete; write IDS n id [id ...]",
            ),
            ("k ALL MAX 3", "MAX needs DLQ dlq"),
            ("k ALL FROM", "FROM is incomplete; write FROM owner"),
        ] {
            assert_eq!(
                Args::parse(GRAMMAR, &words(line)).err().unwrap().message(),
                message
            );
        }
    }
}
