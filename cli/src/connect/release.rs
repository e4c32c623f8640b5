//! Which server a node is. Without the module, only its version tells what it can do.

use super::Record;

#[derive(Clone, Copy)]
pub struct Release {
    pub is_valkey: bool,
    pub version: [u64; 3],
}

impl Release {
    pub(super) fn of(hello: Record) -> Option<Self> {
        let version = hello.text("version")?;
        let mut parts = version.split('.').map(|part| part.parse().unwrap_or(0));
        Some(Self {
            is_valkey: hello.text("server")? == "valkey",
            version: [parts.next()?, parts.next()?, parts.next()?],
        })
    }

    /// Valkey has what Redis had up to 7.2.
    pub fn has_what_came_in(self, major: u64, minor: u64) -> bool {
        match self.is_valkey {
            true => (major, minor) <= (7, 2),
            false => self.version >= [major, minor, 0],
        }
    }
}
