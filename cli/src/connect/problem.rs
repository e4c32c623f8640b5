//! Why a node could not be asked, or what it refused.

use std::{error, fmt};

use redis::RedisError;

use super::Address;

pub const IS_A_REPLICA: &str = "is a replica; give the address of its primary or of a Sentinel";

#[derive(Clone, Debug)]
pub struct Problem {
    pub node: Address,
    pub cause: String,
    /// The first word of the node's error. `None` if the trouble was not an error reply.
    pub code: Option<String>,
}

impl Problem {
    pub fn new(node: &Address, cause: impl Into<String>) -> Self {
        Self {
            node: node.clone(),
            cause: cause.into(),
            code: None,
        }
    }

    /// A group or a consumer that does not exist.
    pub fn missing(node: &Address, cause: String) -> Self {
        Self {
            code: Some("NOGROUP".into()),
            ..Self::new(node, cause)
        }
    }

    /// On a line of its own.
    pub fn adding(self, remark: impl fmt::Display) -> Self {
        Self {
            cause: format!("{}\n{remark}", self.cause),
            ..self
        }
    }

    pub fn is_refusal(&self) -> bool {
        self.code.is_some()
    }

    pub fn is_forbidden(&self) -> bool {
        self.code.as_deref() == Some("NOPERM")
    }

    /// Servers and proxies each have their own words for that.
    pub fn is_unknown_command(&self) -> bool {
        self.is_refusal() && !self.is_forbidden() && self.cause.to_lowercase().contains("command")
    }

    /// The user may run the command, but not on that key.
    pub fn is_key_forbidden(&self) -> bool {
        self.is_forbidden() && !self.cause.contains("to run the")
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.code.as_deref() == Some("OOM")
    }

    pub fn is_missing_target(&self) -> bool {
        self.code.as_deref() == Some("NOGROUP") || self.cause.starts_with("no such key")
    }

    pub(super) fn refused(node: &Address, code: &str, detail: &str) -> Self {
        let cause = match code {
            "NOPERM" => format!("forbidden: {detail}"),
            "NOAUTH" => "needs a password: set REDISCLI_AUTH, or pass -a or --askpass".into(),
            "WRONGPASS" => format!("refuses the login: {detail}"),
            "MOVED" | "ASK" => "the key's slot is moving to another node; try again".into(),
            "READONLY" => IS_A_REPLICA.into(),
            "ERR" => detail.into(),
            _ => format!("{code} {detail}"),
        };
        Self {
            code: Some(code.into()),
            ..Self::new(node, cause)
        }
    }

    pub(super) fn lost(node: &Address, error: &RedisError) -> Self {
        match error.is_timeout() {
            true => Self::new(node, "does not answer in time"),
            false => Self::new(node, format!("does not answer: {error}")),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.node, self.cause)
    }
}

impl error::Error for Problem {}
