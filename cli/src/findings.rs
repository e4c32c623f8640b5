//! What a group's findings mean for its place in a list.

use serde::Serialize;

use crate::connect::Record;

#[derive(Clone, Default, Serialize)]
pub struct Findings(pub Vec<String>);

/// The greater is the worse. It is the module's own order, which a merge of several nodes has to repeat.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Severity {
    stall_ms: Option<u64>,
    is_trouble: bool,
    pending: Option<u64>,
    undelivered: Option<u64>,
}

impl Findings {
    pub fn of(record: &Record) -> Self {
        Self(record.texts("findings"))
    }

    /// `sample-unreliable` does not count, as it is about the sample.
    pub fn is_trouble(&self) -> bool {
        self.0.iter().any(|code| code != "sample-unreliable")
    }

    pub fn severity(
        &self,
        stall_ms: Option<u64>,
        pending: Option<u64>,
        undelivered: Option<u64>,
    ) -> Severity {
        Severity {
            stall_ms: stall_ms.filter(|_| self.0.iter().any(|code| code == "del-would-stall")),
            is_trouble: self.is_trouble(),
            pending,
            undelivered,
        }
    }

    pub fn list(&self) -> String {
        self.0.join(", ")
    }
}
