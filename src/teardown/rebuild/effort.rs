//! What a rebuild will cost. It is estimated, not timed, so that a dry run and a busy machine come
//! to the same decision. The constants are rounded measurements that include replication.

use crate::base::error::{Result, refuse};
use crate::base::settings::SLICE_US;
use crate::host::{Entry, FIELD_WORK, WorkMeter};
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

    /// Reads the entry that an iterator stands on, through `read`. Refuses one that would take more
    /// than a whole step to copy, and does not even read one with too many fields.
    pub fn of_entry(
        entry: &mut dyn Entry,
        meter: &WorkMeter,
        read: impl FnOnce(&mut dyn Entry),
    ) -> Result<Self> {
        let (work_before, mut effort) = (
            meter.total(),
            Self::ENTRY + Self::of_work(entry.field_count() as u64 * FIELD_WORK),
        );
        if effort.fits_one_step() {
            read(entry);
            effort = effort + Self::of_work(meter.total() - work_before);
        }
        if !effort.fits_one_step() {
            refuse!(
                "entry {} is too large to copy in one step; that needs a slice-us of {} or more",
                entry.id(),
                effort.slice_us_needed()
            );
        }
        Ok(effort)
    }

    /// For a stream's entries. If they are many, it is scaled up from the oldest and the newest.
    pub fn of_entries(stream: Stream) -> Result<Self> {
        let (meter, mut seen) = (stream.host.work_meter(), 0);
        let mut outcome: Result<Self> = Ok(Self::default());
        let mut add = |entry: &mut dyn Entry| {
            let of_entry = |sum: Self| {
                Ok(sum
                    + Self::of_entry(entry, meter, |entry| {
                        entry.payload_bytes();
                    })?)
            };
            (seen, outcome) = (seen + 1, outcome.clone().and_then(of_entry));
            match outcome.as_ref().is_ok_and(|sum| sum.fits_one_step()) {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        };
        // `XINFO STREAM` copies the entries at both ends, so it must not be asked before they are checked.
        if let Some(last) = stream.last_in(Id::MIN..=Id::MAX) {
            stream.visit(last..=last, &mut add);
            stream.visit(Id::MIN..=last.previous().unwrap_or(Id::MIN), &mut add);
        }
        Ok(outcome?.scaled(stream.require()?.length, seen))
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
