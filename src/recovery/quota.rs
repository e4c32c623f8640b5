//! The `COUNT` and `RATE` of a job that moves entries.

use crate::base::error::Result;
use crate::base::pace::Throttle;
use crate::jobs::{Flow, Turn};
use crate::stored::Fields;
use std::time::Duration;

const BURST: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct Quota {
    count: Option<u64>,
    rate: Option<u64>,
    throttle: Option<Throttle>,
}

impl Quota {
    pub fn new(count: Option<u64>, rate: Option<u64>) -> Self {
        Self {
            count,
            rate,
            throttle: rate.map(|rate| Throttle::new(rate, BURST)),
        }
    }

    pub fn restore(fields: &Fields) -> Result<Self> {
        Ok(Self::new(
            fields.optional_number("count")?,
            fields.optional_positive("rate")?,
        ))
    }

    pub fn store(&self, fields: &mut Fields) {
        fields.put_number("count", self.count);
        fields.put_number("rate", self.rate);
    }

    /// A dry run moves nothing, so it has no rate to keep.
    pub fn lift_rate(&mut self) {
        self.throttle = None;
    }

    /// How many entries may be moved now.
    pub fn allowance(&mut self, turn: &Turn) -> u64 {
        let left = self
            .count
            .map_or(u64::MAX, |count| count.saturating_sub(turn.counts.affected));
        self.throttle.as_mut().map_or(left, |throttle| {
            throttle.allowance(turn.host.now()).min(left)
        })
    }

    /// What the job does next, after a page that moved `moved` entries.
    pub fn flow(&mut self, turn: &Turn, moved: u64, finished: bool) -> Flow {
        if finished
            || self
                .count
                .is_some_and(|count| turn.counts.affected >= count)
        {
            return Flow::Done;
        }
        let Some(throttle) = &mut self.throttle else {
            return Flow::More;
        };
        throttle.spend(moved);
        if throttle.allowance(turn.host.now()) == 0 {
            Flow::Wait("rate", throttle.wait())
        } else {
            Flow::More
        }
    }
}
