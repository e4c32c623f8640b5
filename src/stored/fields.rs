//! The named values of a stored hash. They are plain text, so an operator can read them.

use crate::base::error::{Error, Result};
use crate::base::text::parse_number;
use crate::base::value::Strings;
use crate::stream::{GroupName, Id};
use std::ops::RangeInclusive;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(Strings);

fn damaged(name: &str) -> Error {
    Error::new(format!("its field {name} is missing or damaged"))
}

impl Fields {
    pub fn from_pairs(flat: &[&[u8]]) -> Self {
        let mut strings = Strings::default();
        flat.iter().for_each(|string| strings.push(string));
        Self(strings)
    }

    /// Names and values in turn, in the order they were put.
    pub fn flat(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter()
    }

    /// `None` writes nothing.
    pub fn put<'a>(&mut self, name: &str, value: impl Into<Option<&'a [u8]>>) {
        if let Some(value) = value.into() {
            self.0.push(name.as_bytes());
            self.0.push(value);
        }
    }

    pub fn put_number(&mut self, name: &str, number: impl Into<Option<u64>>) {
        if let Some(number) = number.into() {
            self.put(name, itoa::Buffer::new().format(number).as_bytes());
        }
    }

    pub fn put_flag(&mut self, name: &str, flag: bool) {
        self.put_number(name, u64::from(flag));
    }

    pub fn put_ids(&mut self, name: &str, ids: impl IntoIterator<Item = Id>) {
        let mut text = Vec::new();
        for id in ids {
            text.extend_from_slice(&id.text());
            text.push(b' ');
        }
        self.put(name, text.trim_ascii_end());
    }

    /// Always writes, so that an update replaces an earlier range.
    pub fn put_range(&mut self, name: &str, range: Option<RangeInclusive<Id>>) {
        self.put_ids(
            name,
            range.into_iter().flat_map(|ids| [*ids.start(), *ids.end()]),
        );
    }

    pub fn optional(&self, name: &str) -> Option<&[u8]> {
        let pair =
            (0..self.0.len() / 2).find(|pair| self.0.get(pair * 2) == Some(name.as_bytes()))?;
        self.0.get(pair * 2 + 1)
    }

    pub fn bytes(&self, name: &str) -> Result<&[u8]> {
        self.optional(name).ok_or_else(|| damaged(name))
    }

    pub fn group_name(&self) -> Result<GroupName> {
        Ok(GroupName {
            key: self.bytes("key")?.to_vec(),
            group: self.bytes("group")?.to_vec(),
        })
    }

    pub fn number(&self, name: &str) -> Result<u64> {
        self.optional_number(name)?.ok_or_else(|| damaged(name))
    }

    pub fn positive(&self, name: &str) -> Result<u64> {
        self.optional_positive(name)?.ok_or_else(|| damaged(name))
    }

    pub fn optional_positive(&self, name: &str) -> Result<Option<u64>> {
        self.bounded(name, 1..=i64::MAX as u64)
    }

    pub fn optional_number(&self, name: &str) -> Result<Option<u64>> {
        self.bounded(name, 0..=i64::MAX as u64)
    }

    fn bounded(&self, name: &str, bounds: RangeInclusive<u64>) -> Result<Option<u64>> {
        let parse = |text| parse_number(text).filter(|number| bounds.contains(number));
        self.optional(name)
            .map(|text| parse(text).ok_or_else(|| damaged(name)))
            .transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.bounded(name, 0..=1)?.ok_or_else(|| damaged(name))? == 1)
    }

    pub fn ids(&self, name: &str) -> Result<Vec<Id>> {
        let words = self.bytes(name)?.split(|&byte| byte == b' ');
        words
            .filter(|word| !word.is_empty())
            .map(|word| Id::parse(word).ok_or_else(|| damaged(name)))
            .collect()
    }

    pub fn id(&self, name: &str) -> Result<Id> {
        Id::parse(self.bytes(name)?).ok_or_else(|| damaged(name))
    }

    pub fn range(&self, name: &str) -> Result<Option<RangeInclusive<Id>>> {
        match self.ids(name)?[..] {
            [] => Ok(None),
            [start, end] => Ok(Some(start..=end)),
            _ => Err(damaged(name)),
        }
    }
}
