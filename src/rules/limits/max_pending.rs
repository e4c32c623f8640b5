//! `MAXPENDING n`: no new entry is delivered while the group has `n` pending.

use super::kind::{LimitKind, Limiter, Number, Outgoing};
use crate::base::args::POSITIVE;
use crate::base::error::Result;
use crate::base::grammar::integer;
use crate::host::Environment;
use crate::stored::Version;
use crate::stream::Group;
use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub const KIND: LimitKind = LimitKind {
    syntax: integer("n").after("MAXPENDING").optional(),
    numbers: &[Number {
        field: "max-pending",
        bounds: POSITIVE,
    }],
    version: Version(2),
    start: || Rc::<MaxPending>::default(),
};

/// How long a measured pending count serves as a bound. Every way to raise the count that the
/// filter sees ends that sooner.
const MEASUREMENT_KEPT: Duration = Duration::from_millis(50);
const FEW_CONSUMERS: u64 = 16;
const CONSUMER_COUNT_KEPT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct MaxPending {
    cap: Cell<u64>,
    /// At least the group's pending count, and when that was last measured.
    pending_at_most: Cell<Option<(u64, Instant)>>,
    is_full: Cell<bool>,
    /// When the group was last seen to have few consumers.
    had_few_consumers: Cell<Option<Instant>>,
}

impl MaxPending {
    /// The server counts them along with every group of the stream, or with every consumer of the group.
    fn count_pending(&self, group: Group, now: Instant) -> Result<u64> {
        let had_few = &self.had_few_consumers;
        if (had_few.get()).is_some_and(|at| now - at < CONSUMER_COUNT_KEPT) {
            return Ok(group.summary()?.0);
        }
        let size = group.require_size()?;
        had_few.set(size.has_at_most(FEW_CONSUMERS).then_some(now));
        Ok(size.pending)
    }
}

impl Limiter for MaxPending {
    fn set(&self, values: &[u64]) {
        self.cap.set(values[0]);
        self.is_full.set(false);
    }

    fn room_for_pending(
        &self,
        group: Group,
        exempt: u64,
        wanted: Option<u64>,
    ) -> Result<Option<u64>> {
        let now = group.stream.host.now();
        let known = (self.pending_at_most.get()).filter(|&(_, at)| now - at < MEASUREMENT_KEPT);
        let room = match known.map(|(pending, _)| self.cap.get().saturating_sub(pending)) {
            Some(room) if wanted.is_some_and(|wanted| wanted <= room) => room,
            _ => {
                let pending = self.count_pending(group, now)?.saturating_sub(exempt);
                self.pending_at_most.set(Some((pending, now)));
                self.cap.get().saturating_sub(pending)
            }
        };
        self.is_full.set(room == 0);
        Ok(Some(room))
    }

    fn count(&self, _: &dyn Environment, Outgoing { newly_pending, .. }: Outgoing) {
        if let Some((before, at)) = self.pending_at_most.get().filter(|_| newly_pending > 0) {
            self.pending_at_most.set(Some((before + newly_pending, at)));
            // Readers that are blocked already may now be waiting for room.
            self.is_full.set(before + newly_pending >= self.cap.get());
        }
    }

    fn awaits_settling(&self) -> bool {
        self.is_full.get()
    }

    fn forget_pending(&self) {
        self.pending_at_most.take();
    }
}
