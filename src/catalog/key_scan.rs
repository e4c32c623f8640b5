//! The one scan of a database's keys, with bounded work in each step.

use crate::base::error::{Result, refuse};
use crate::base::value::Bytes;
use crate::host::{Host, KeyType, ScanCursor};

pub struct KeyScan {
    /// `None` once the key space has been covered.
    cursor: Option<ScanCursor>,
    found: Vec<Bytes>,
    /// From Redis 7.4, a transaction or script in a cluster looks every key up in the slot of the
    /// key that it named, and so misses the others.
    may_be_bound_to_slot: bool,
}

impl KeyScan {
    pub fn of_database(may_be_bound_to_slot: bool) -> Self {
        Self {
            cursor: Some(ScanCursor::default()),
            found: Vec::new(),
            may_be_bound_to_slot,
        }
    }

    /// For when the keys are known without a scan.
    pub fn skip_to(&mut self, found: Vec<Bytes>) {
        (self.cursor, self.found) = (None, found);
    }

    pub fn is_over(&self) -> bool {
        self.cursor.is_none() && self.found.is_empty()
    }

    /// `None` if this step found no key. A key may come twice.
    pub fn step(
        &mut self,
        host: &dyn Host,
        is_wanted: fn(&[u8], KeyType) -> bool,
    ) -> Result<Option<Bytes>> {
        if let Some(cursor) = self.cursor.as_mut().filter(|_| self.found.is_empty()) {
            let has_more = host.scan(cursor, &mut |key, kind| {
                if is_wanted(key, kind) {
                    self.found.push(key.to_vec());
                }
            });
            self.cursor.take_if(|_| !has_more);
        }
        match self.found.pop() {
            Some(key) if self.may_be_bound_to_slot && host.key_info(&key).is_none() => refuse!(
                "in a cluster, a transaction or script that has named a key sees only that key's \
                 slot; send this command by itself"
            ),
            key => Ok(key),
        }
    }
}
