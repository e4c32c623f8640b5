//! `THROTTLE n per-ms`: the group gets at most `n` deliveries in any span of `per-ms`.
//!
//! It is a sliding window. A token bucket would let nearly `2n` through in one span, a burst and then
//! its refill, and the service that the throttle protects would refuse those.

use super::kind::{LimitKind, Limiter, Number, Outgoing, Room};
use crate::base::args::POSITIVE;
use crate::base::grammar::{block, integer};
use crate::host::Environment;
use crate::rules::LONGEST_WAIT_MS;
use crate::rules::versions::WITH_FLOW;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub const KIND: LimitKind = LimitKind {
    syntax: block("throttle", &[integer("n"), integer("per-ms")])
        .after("THROTTLE")
        .optional(),
    numbers: &[
        Number {
            field: "throttle-count",
            bounds: POSITIVE,
        },
        Number {
            field: "throttle-ms",
            bounds: 1..=LONGEST_WAIT_MS,
        },
    ],
    version: WITH_FLOW,
    start: || Rc::<Throttle>::default(),
};

/// Deliveries within this fraction of the span leave the window together, with the last of them. That
/// bounds the memory, and costs at most the same fraction of the rate.
const BATCHES_PER_SPAN: u32 = 64;

struct Batch {
    first: Instant,
    last: Instant,
    entries: u64,
}

#[derive(Default)]
struct Throttle {
    most: Cell<u64>,
    span: Cell<Duration>,
    /// The oldest first.
    window: RefCell<VecDeque<Batch>>,
    entries_in_window: Cell<u64>,
}

impl Limiter for Throttle {
    fn set(&self, values: &[u64]) {
        self.most.set(values[0]);
        self.span.set(Duration::from_millis(values[1]));
    }

    fn room(&self, host: &dyn Environment) -> Option<Room> {
        let (now, mut window) = (host.now(), self.window.borrow_mut());
        while let Some(oldest) = window
            .front()
            .filter(|batch| now - batch.last >= self.span.get())
        {
            (self.entries_in_window).update(|entries| entries - oldest.entries);
            window.pop_front();
        }
        let room = self.most.get().saturating_sub(self.entries_in_window.get());
        Some(match window.front() {
            Some(oldest) if room == 0 => Room::After(oldest.last + self.span.get() - now),
            _ => Room::For(room),
        })
    }

    fn count(&self, host: &dyn Environment, Outgoing { entries, .. }: Outgoing) {
        let (now, mut window) = (host.now(), self.window.borrow_mut());
        self.entries_in_window.update(|before| before + entries);
        match window.back_mut() {
            Some(batch) if now - batch.first < self.span.get() / BATCHES_PER_SPAN => {
                (batch.last, batch.entries) = (now, batch.entries + entries);
            }
            _ => window.push_back(Batch {
                first: now,
                last: now,
                entries,
            }),
        }
    }

    fn remembers(&self, host: &dyn Environment) -> bool {
        self.room(host) != Some(Room::For(self.most.get()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::FakeHost;
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    #[test]
    fn no_span_has_more_than_its_share_and_a_greedy_reader_gets_nearly_all_of_it() {
        const SPANS: u64 = 20;
        for (most, span_ms) in [(1, 1000), (7, 300), (1000, 1000), (100_000, 6400)] {
            let (host, throttle) = (FakeHost::default(), Throttle::default());
            throttle.set(&[most, span_ms]);
            let (mut random, mut sent) = (SmallRng::seed_from_u64(most), Vec::new());
            while host.now_ms() < SPANS * span_ms {
                let rest = match throttle.room(&host).unwrap() {
                    Room::After(wait) => wait,
                    Room::For(room) => {
                        let entries = random.random_range(1..=most.div_ceil(50)).min(room);
                        throttle.count(
                            &host,
                            Outgoing {
                                entries,
                                newly_pending: 0,
                            },
                        );
                        sent.push((host.now(), entries));
                        Duration::from_micros(random.random_range(0..span_ms * 10))
                    }
                };
                assert!(throttle.window.borrow().len() <= BATCHES_PER_SPAN as usize + 2);
                host.clock.advance(rest);
            }
            for (place, (start, _)) in sent.iter().enumerate() {
                let span = sent[place..]
                    .iter()
                    .take_while(|(at, _)| *at - *start < throttle.span.get());
                assert!(span.map(|(_, entries)| entries).sum::<u64>() <= most);
            }
            let total: u64 = sent.iter().map(|(_, entries)| entries).sum();
            assert!(
                total * 100 >= SPANS * most * 95,
                "{total} of {most} in {span_ms} ms"
            );
            host.clock.advance(throttle.span.get());
            assert!(!throttle.remembers(&host));
        }
    }
}
