//! The ways in which freeing a large stream would stall the server.

use crate::finding::Finding;

/// The default of `stall-warning-ms`.
pub const STALL_WARNING_MS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionRisk {
    NotLazy,
    /// The server takes the stream for a small one, so `lazyfree-lazy-eviction` would not help.
    Underestimated,
    /// This replica would free its data in the foreground at a full resync.
    Resync,
}

impl EvictionRisk {
    pub fn cause(self) -> &'static str {
        match self {
            Self::NotLazy => "The server may evict this key, and would free it in the foreground",
            Self::Underestimated => {
                "The server may evict this key, and takes it for a small one, so it would free it in the foreground even with lazyfree-lazy-eviction"
            }
            Self::Resync => "At a full resync this replica would free the key in the foreground",
        }
    }

    /// The server setting to change, with its new value.
    pub fn setting(self) -> &'static str {
        match self {
            Self::NotLazy => "lazyfree-lazy-eviction yes",
            Self::Underestimated => "maxmemory-policy noeviction",
            Self::Resync => "replica-lazy-flush yes",
        }
    }
}

/// Whether this `maxmemory-policy` can choose a key, once the server has a limit.
pub fn can_evict(policy: &str, key_expires: bool) -> bool {
    policy.starts_with("allkeys") || (key_expires && policy.starts_with("volatile"))
}

/// How the server would free a stream that is slow to free.
pub struct Freeing {
    /// Even `UNLINK` would free it on the main thread.
    pub is_in_place: bool,
    pub is_replica: bool,
    pub expires: bool,
    /// The guard does that.
    pub is_padded_before_expiry: bool,
    pub may_be_evicted: bool,
    /// These three say that a `lazy` setting is off.
    pub expiry_is_foreground: bool,
    pub eviction_is_foreground: bool,
    pub resync_is_foreground: bool,
}

impl Freeing {
    pub fn eviction_risk(&self) -> Option<EvictionRisk> {
        if self.is_replica {
            self.resync_is_foreground.then_some(EvictionRisk::Resync)
        } else if !self.may_be_evicted {
            None
        } else if self.is_in_place {
            Some(EvictionRisk::Underestimated)
        } else {
            self.eviction_is_foreground.then_some(EvictionRisk::NotLazy)
        }
    }

    pub fn findings(&self) -> Vec<Finding> {
        let expiry_stalls = self.expires
            && (self.expiry_is_foreground || (self.is_in_place && !self.is_padded_before_expiry));
        [
            Some(Finding::DelWouldStall),
            self.is_in_place.then_some(Finding::UnlinkWouldStall),
            expiry_stalls.then_some(Finding::ExpiryWouldStall),
            self.eviction_risk().map(|_| Finding::EvictionWouldStall),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
