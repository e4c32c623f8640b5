//! Finds keys of the selected database for a query, with bounded work in each step.

use crate::host::{Host, KeyType, ScanCursor};
use crate::value::Bytes;

pub struct KeyScan {
    /// `None` once the key space has been covered.
    cursor: Option<ScanCursor>,
    found: Vec<Bytes>,
}

impl KeyScan {
    pub fn of_database() -> Self {
        Self {
            cursor: Some(ScanCursor::default()),
            found: Vec::new(),
        }
    }

    /// For keys that are known without a scan.
    pub fn of_known(found: Vec<Bytes>) -> Self {
        Self {
            cursor: None,
            found,
        }
    }

    pub fn is_over(&self) -> bool {
        self.cursor.is_none() && self.found.is_empty()
    }

    /// `None` if this step found no key. A key may come twice.
    pub fn step(
        &mut self,
        host: &dyn Host,
        is_wanted: fn(&[u8], KeyType) -> bool,
    ) -> Option<Bytes> {
        if let Some(cursor) = self.cursor.as_mut().filter(|_| self.found.is_empty()) {
            let has_more = host.scan(cursor, &mut |key, kind| {
                if is_wanted(key, kind) {
                    self.found.push(key.to_vec());
                }
            });
            self.cursor.take_if(|_| !has_more);
        }
        self.found.pop()
    }
}
