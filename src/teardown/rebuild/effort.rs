//! What a rebuild will cost. It is estimated, not timed, so that a dry run and a busy machine come
//! to the same decision. The constants are rounded measurements that include replication.

use crate::base::error::Result;
use crate::base::settings::SLICE_US;
use crate::stream::{Id, Stream};
use std::ops::{Add, ControlFlow};

/// The step that swaps may take this many slices.
const SLICES_IN_ONE_STEP: u64 = 8;
/// What the paced teardown takes for a pending entry.
const DROP_NS: u64 = 1200;
/// A byte is read, written and replicated. The work meter counts only the first.
const NS_PER_WORK_UNIT: u64 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    ns: u64,
    /// Of memory, in the copy and in the replication buffers.
    pub bytes: u64,
}

impl Effort {
    const ENTRY: Self = Self {
        ns: 1500,
        bytes: 100,
    };
    pub const GROUP: Self = Self {
        ns: 6000,
        bytes: 1000,
    };
    pub const CONSUMER: Self = Self {
        ns: 2000,
        bytes: 400,
    };
    pub const PENDING: Self = Self {
        ns: 3000,
        bytes: 600,
    };

    /// For names and payloads, given what reading them added to the work meter.
    pub fn of_work(units: u64) -> Self {
        Self {
            ns: NS_PER_WORK_UNIT,
            bytes: 2,
        }
        .times(units)
    }

    /// For a stream's entries. If they are many, it is scaled up from the oldest.
    pub fn of_entries(stream: Stream) -> Result<Self> {
        let meter = stream.host.work_meter();
        let (work_before, mut seen) = (meter.total(), 0);
        let of_seen = |seen| Self::ENTRY.times(seen) + Self::of_work(meter.total() - work_before);
        stream.visit(Id::MIN..=Id::MAX, |entry| {
            seen += 1;
            // An entry with too many fields is not even read.
            if of_seen(seen).fits_one_step() {
                entry.payload_bytes();
            }
            match of_seen(seen).fits_one_step() {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        });
        Ok(of_seen(seen).scaled(stream.require()?.length, seen))
    }

    pub fn times(self, count: u64) -> Self {
        self.scaled(count, 1)
    }

    pub fn scaled(self, by: u64, over: u64) -> Self {
        let scale = |figure: u64| {
            u64::try_from(u128::from(figure) * u128::from(by) / u128::from(over.max(1)))
                .unwrap_or(u64::MAX)
        };
        Self {
            ns: scale(self.ns),
            bytes: scale(self.bytes),
        }
    }

    /// For trimming off entries that took this effort to copy. They are freed by the node.
    pub fn of_trimming(self) -> Self {
        Self {
            ns: self.ns / 100,
            bytes: 0,
        }
    }

    /// The `slice-us` at which this fits one step.
    pub fn slice_us_needed(self) -> u64 {
        self.ns.div_ceil(1000 * SLICES_IN_ONE_STEP)
    }

    pub fn fits_one_step(self) -> bool {
        self.slice_us_needed() <= SLICE_US.get()
    }

    pub fn is_slower_than_dropping(self, pending: u64) -> bool {
        self.ns > pending.saturating_mul(DROP_NS)
    }
}

impl Add for Effort {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            ns: self.ns.saturating_add(other.ns),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}
