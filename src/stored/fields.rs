//! The named values of a stored hash. They are plain text, so an operator can read them.

use super::{Loader, Version};
use crate::base::error::{Error, Result, refuse};
use crate::base::text::parse_number;
use crate::base::value::Strings;
use crate::stream::{GroupName, Id};
use std::ops::RangeInclusive;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields {
    strings: Strings,
    /// The lowest version of this form that can express the values put so far.
    needed_version: Version,
}

fn damaged(name: &str) -> Error {
    Error::new(format!("its field {name} is missing or damaged"))
}

impl Fields {
    pub fn from_pairs(flat: &[&[u8]]) -> Self {
        let mut strings = Strings::default();
        flat.iter().for_each(|string| strings.push(string));
        Self {
            strings,
            ..Self::default()
        }
    }

    /// Names and values in turn, in the order they were put.
    pub fn flat(&self) -> impl Iterator<Item = &[u8]> {
        self.strings.iter()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.flat().step_by(2).zip(self.flat().skip(1).step_by(2))
    }

    /// Call this beside a `put` that an older release would misread or wrongly ignore. That release
    /// then refuses this one stored key, and still reads all the others.
    pub fn require_version(&mut self, version: Version) {
        self.needed_version = self.needed_version.max(version);
    }

    pub fn needed_version(&self) -> Version {
        self.needed_version
    }

    /// Adds the field `version`, which completes the stored form.
    pub fn with_version(mut self) -> Self {
        self.put_number("version", self.needed_version.0);
        self
    }

    pub fn stored_version(&self) -> Result<Version> {
        self.number("version").map(Version)
    }

    /// Reads a stored form with the loader for its version. `loaders` begins with version 1.
    pub fn load<T>(&self, loaders: &[Loader<T>]) -> Result<T> {
        let Version(version) = self.stored_version()?;
        let Some((_, loader)) = (1..).zip(loaders).find(|(number, _)| *number == version) else {
            refuse!(
                "it has format version {version}, and this safestream reads up to version {}",
                loaders.len()
            );
        };
        loader(self)
    }

    /// `None` writes nothing.
    pub fn put<'a>(&mut self, name: &str, value: impl Into<Option<&'a [u8]>>) {
        if let Some(value) = value.into() {
            self.strings.push(name.as_bytes());
            self.strings.push(value);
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
        let pair = (0..self.strings.len() / 2)
            .find(|pair| self.strings.get(pair * 2) == Some(name.as_bytes()))?;
        self.strings.get(pair * 2 + 1)
    }

    pub fn bytes(&self, name: &str) -> Result<&[u8]> {
        self.optional(name).ok_or_else(|| damaged(name))
    }

    pub fn group_name(&self) -> Result<GroupName> {
        Ok(GroupName {
            key: self.bytes("key")?.into(),
            group: self.bytes("group")?.to_vec(),
        })
    }

    pub fn number(&self, name: &str) -> Result<u64> {
        self.optional_number(name)?.ok_or_else(|| damaged(name))
    }

    pub fn required(&self, name: &str, bounds: RangeInclusive<u64>) -> Result<u64> {
        self.bounded(name, bounds)?.ok_or_else(|| damaged(name))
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

    pub fn bounded(&self, name: &str, bounds: RangeInclusive<u64>) -> Result<Option<u64>> {
        let parse = |text| parse_number(text).filter(|number| bounds.contains(number));
        self.optional(name)
            .map(|text| parse(text).ok_or_else(|| damaged(name)))
            .transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.required(name, 0..=1)? == 1)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// A kind that gained the field `paused` in its second version.
    fn stored(is_paused: bool) -> Fields {
        let mut fields = Fields::default();
        if is_paused {
            fields.put_flag("paused", true);
            fields.require_version(Version(2));
        }
        fields.with_version()
    }

    const OLD_RELEASE: &[Loader<bool>] = &[|_| Ok(false)];
    const NEW_RELEASE: &[Loader<bool>] = &[|_| Ok(false), |fields| fields.flag("paused")];

    #[test]
    fn an_older_release_reads_every_value_but_those_that_need_a_newer_version() {
        assert_eq!(stored(false).load(OLD_RELEASE), Ok(false));
        let refusal = stored(true).load(OLD_RELEASE).unwrap_err();
        assert!(refusal.message().contains("has format version 2"));
        for is_paused in [false, true] {
            assert_eq!(stored(is_paused).load(NEW_RELEASE), Ok(is_paused));
        }
    }

    #[test]
    fn the_highest_version_that_any_field_needs_is_written() {
        let mut fields = Fields::default();
        fields.require_version(Version(3));
        fields.require_version(Version(2));
        assert_eq!(fields.with_version().stored_version(), Ok(Version(3)));
    }
}
