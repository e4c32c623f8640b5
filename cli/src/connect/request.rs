//! A command for a server, built word by word.

use safestream_common::id::Id;
use safestream_common::text::argument;

use crate::bytes::Bytes;

#[derive(Clone)]
pub struct Request(pub(super) redis::Cmd);

pub trait Word {
    fn bytes(&self) -> Vec<u8>;
}

impl Word for Bytes {
    fn bytes(&self) -> Vec<u8> {
        self.0.clone()
    }
}

impl Word for [u8] {
    fn bytes(&self) -> Vec<u8> {
        self.into()
    }
}

impl Word for Id {
    fn bytes(&self) -> Vec<u8> {
        self.text().to_vec()
    }
}

impl Word for str {
    fn bytes(&self) -> Vec<u8> {
        self.into()
    }
}

impl Word for String {
    fn bytes(&self) -> Vec<u8> {
        self.as_str().into()
    }
}

impl Word for u64 {
    fn bytes(&self) -> Vec<u8> {
        self.to_string().into()
    }
}

impl<T: Word + ?Sized> Word for &T {
    fn bytes(&self) -> Vec<u8> {
        (*self).bytes()
    }
}

impl Request {
    /// `name` may include a subcommand.
    pub fn new(name: &str) -> Self {
        Self(redis::Cmd::new()).words(name.split(' '))
    }

    fn each_word(&self) -> impl Iterator<Item = &[u8]> {
        self.0.args_iter().filter_map(|word| match word {
            redis::Arg::Simple(bytes) => Some(bytes),
            _ => None,
        })
    }

    pub(super) fn needs_module(&self) -> bool {
        (self.each_word().next()).is_some_and(|name| name.starts_with(b"STREAM."))
    }

    /// To be pasted into `redis-cli`.
    pub fn line(&self) -> String {
        Vec::from_iter(self.each_word().map(argument)).join(" ")
    }

    pub fn word(mut self, word: impl Word) -> Self {
        self.0.arg(&word.bytes()[..]);
        self
    }

    pub fn words(self, words: impl IntoIterator<Item = impl Word>) -> Self {
        words.into_iter().fold(self, Self::word)
    }

    pub fn flag(self, name: &str, is_set: bool) -> Self {
        self.words(is_set.then_some(name))
    }

    pub fn option(self, name: &str, value: Option<impl Word>) -> Self {
        self.flag(name, value.is_some()).words(value)
    }
}
