//! What a policy has done on this server since it was loaded or promoted.

use crate::base::value::Bytes;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub dead_lettered: u64,
    pub redelivered: u64,
    pub orphans_dropped: u64,
    pub departures: u64,
    pub refused: u64,
    pub reaped: u64,
    pub trimmed: u64,
    /// The group that needs the oldest entry that `TRIM` would remove.
    pub trim_blocked_by: Option<Bytes>,
    pub is_alerting: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BreakerPhase {
    #[default]
    Closed,
    Open,
    /// It is open, and a probe is out.
    Probing,
}

impl BreakerPhase {
    pub fn word(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::Probing => "probing",
        }
    }
}

/// A policy's activity, and why it is held up if it is.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub activity: Activity,
    pub held_up: Option<String>,
    pub breaker: BreakerPhase,
}
