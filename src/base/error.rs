//! The one error type. Its text is always printable ASCII, so it is safe in a reply or a log line.

use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

/// The first word of an error reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Err,
    WrongType,
    NoGroup,
    NoPerm,
    Oom,
    CrossSlot,
    /// The cluster is down, or the slot is migrating or served by another node.
    TryAgain,
    Unblocked,
    /// A cluster's redirection to the node that a slot is moving to.
    Ask,
    BacklogFull,
}

impl Code {
    const WORDS: [(Code, &str); 10] = [
        (Code::Err, "ERR"),
        (Code::WrongType, "WRONGTYPE"),
        (Code::NoGroup, "NOGROUP"),
        (Code::NoPerm, "NOPERM"),
        (Code::Oom, "OOM"),
        (Code::CrossSlot, "CROSSSLOT"),
        (Code::TryAgain, "TRYAGAIN"),
        (Code::Unblocked, "UNBLOCKED"),
        (Code::Ask, "ASK"),
        (Code::BacklogFull, "BACKLOGFULL"),
    ];

    fn word(self) -> &'static str {
        Self::WORDS
            .iter()
            .find(|(code, _)| *code == self)
            .map_or("ERR", |(_, word)| word)
    }

    pub fn with(self, message: impl AsRef<str>) -> Error {
        Error {
            code: self,
            message: crate::base::text::printable(message.as_ref().as_bytes()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: Code,
    message: String,
}

impl Error {
    /// A plain `ERR`.
    pub fn new(message: impl AsRef<str>) -> Self {
        Code::Err.with(message)
    }

    /// Reads the text of one of the server's own error replies.
    pub fn from_server(line: &[u8]) -> Self {
        let text = crate::base::text::printable(line);
        Code::WORDS
            .iter()
            .find_map(|(code, word)| Some(code.with(text.strip_prefix(word)?.strip_prefix(' ')?)))
            .unwrap_or_else(|| Self::new(&text))
    }

    pub fn is(&self, code: Code) -> bool {
        self.code == code
    }

    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.code.word(), self.message)
    }
}

impl std::error::Error for Error {}

/// Returns a formatted `ERR`.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::base::error::Error::new(format!($($message)*)))
    };
}
pub(crate) use refuse;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_error_keeps_its_code_and_loses_its_control_bytes() {
        let error = Error::from_server(b"NOGROUP no 'a\r\n\xff'");
        assert!(error.is(Code::NoGroup));
        assert_eq!(error.to_string(), r"NOGROUP no 'a\x0d\x0a\xff'");
        assert_eq!(Error::from_server(b"ODD x").to_string(), "ERR ODD x");
    }
}
