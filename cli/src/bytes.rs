//! Names and payloads, which are any bytes: safe on a terminal, and exact in JSON.

use std::env;
use std::ffi::OsString;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub Vec<u8>);

/// False for what a terminal would act on or hide, such as controls and marks of direction.
pub fn is_printable(letter: char) -> bool {
    match letter.is_ascii() {
        true => !letter.is_ascii_control(),
        // After another letter, the library leaves accents and vowel signs as they are.
        false => String::from_iter(['a', letter]).escape_debug().count() == 2,
    }
}

fn escape(bytes: &[u8], keep: impl Fn(char) -> bool) -> String {
    let mut text = String::with_capacity(bytes.len());
    let push_hex = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match keep(letter) {
                true => text.push(letter),
                false => push_hex(&mut text, letter.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        push_hex(&mut text, chunk.invalid());
    }
    text
}

/// Text that came from a server or a file. It keeps its line breaks.
pub fn safe(text: &str) -> String {
    escape(text.as_bytes(), |letter| {
        letter == '\n' || is_printable(letter)
    })
}

const GLIMPSE_BYTES: usize = 60;

pub fn shortened(bytes: &[u8]) -> String {
    let (head, rest) = bytes.split_at(bytes.len().min(GLIMPSE_BYTES));
    Bytes(head.to_vec()).as_prose() + if rest.is_empty() { "" } else { "…" }
}

/// The start of a message's fields.
pub fn glimpse(fields: &[(Bytes, Bytes)]) -> String {
    let pairs = (fields.iter()).flat_map(|(name, value)| [&name.0[..], b"=", &value.0, b" "]);
    let start: Vec<u8> = pairs.flatten().copied().take(2 * GLIMPSE_BYTES).collect();
    shortened(start.trim_ascii_end())
}

impl Bytes {
    /// For a column: at most `limit` bytes, and a mark if there are more.
    pub fn cut(&self, limit: usize) -> String {
        match self.0.split_at_checked(limit) {
            Some((head, [_, ..])) => format!("{}…", Self(head.to_vec())),
            _ => self.to_string(),
        }
    }

    /// For a reason or a payload, where reading matters more than typing it back.
    pub fn as_prose(&self) -> String {
        escape(&self.0, is_printable)
    }
}

/// Bare where that is unambiguous, and otherwise quoted so that [`unquote`] reads it back.
impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let text = escape(&self.0, |letter| {
            is_printable(letter) && !"\"\\".contains(letter)
        });
        match text.is_empty() || text.contains([' ', '\\']) {
            true => write!(out, "\"{text}\""),
            false => out.write_str(&text),
        }
    }
}

/// A string if the bytes are UTF-8, and otherwise `{"base64": …}`.
impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("base64", BASE64_STANDARD.encode(&self.0))]),
        }
    }
}

/// A word of the command line. Its parser cannot see the other options, so it looks for this one itself.
impl From<OsString> for Bytes {
    fn from(word: OsString) -> Self {
        static IS_QUOTED: LazyLock<bool> =
            LazyLock::new(|| env::args_os().any(|word| word == "--quoted-input"));
        Self(if *IS_QUOTED { unquote(word) } else { word }.into_vec())
    }
}

impl From<String> for Bytes {
    fn from(text: String) -> Self {
        Self(text.into_bytes())
    }
}

/// `--quoted-input`: a word in double quotes loses them, and its escapes become bytes.
fn unquote(word: OsString) -> OsString {
    let [b'"', inner @ .., b'"'] = word.as_encoded_bytes() else {
        return word;
    };
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
    let (mut rest, mut bytes) = (inner, Vec::new());
    loop {
        let (byte, after) = match rest {
            [] => return OsString::from_vec(bytes),
            [b'\\', b'x', high, low, after @ ..] => match digit(high).zip(digit(low)) {
                Some((high, low)) => (high << 4 | low, after),
                None => (b'x', &rest[2..]),
            },
            [b'\\', b'n', after @ ..] => (b'\n', after),
            [b'\\', b'r', after @ ..] => (b'\r', after),
            [b'\\', b't', after @ ..] => (b'\t', after),
            [b'\\', b'a', after @ ..] => (7, after),
            [b'\\', b'b', after @ ..] => (8, after),
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_shown_is_harmless_and_reads_back_as_the_same_bytes() {
        let pairs = (0..=u16::MAX).map(|pair| pair.to_be_bytes().to_vec());
        let others = ["", "a b", "\"a\"", "\\x41", "\u{202e}fdp.exe", "注文"].map(Vec::from);
        for name in pairs.chain(others).map(Bytes) {
            let shown = name.to_string();
            assert!(!shown.contains(|letter: char| letter.is_control() || letter == '\u{202e}'));
            assert_eq!(Bytes::from(unquote(shown.into())), name);
        }
    }

    #[test]
    fn ordinary_names_are_shown_as_they_are() {
        for name in ["{eu}:orders", "größe", "注文", "हिन्दी", "e\u{301}"] {
            assert_eq!(Bytes(name.into()).to_string(), name);
        }
    }
}
