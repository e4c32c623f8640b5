//! The background work for the rules. `RETRY` and the limits have none here: the folder `delivery`
//! applies them.

mod alert;
mod reap;
mod siblings;
mod sweep;
mod sweep_pass;
mod task;
mod trim;

pub use siblings::{FEW_GROUPS, Siblings};
pub use task::{Maintenance, Next, Turn};

use crate::rules::{Activity, Pause, Rules};
use alert::PendingAlert;
use reap::ConsumerReaper;
use sweep::DeadLetterSweeper;
use trim::StreamTrimmer;

/// One task for each rule that is set. If several are due together, they run in this order.
pub fn of(rules: &Rules) -> Vec<Box<dyn Maintenance>> {
    let delivery = &rules.delivery;
    // With `RETRY`, an entry is dead-lettered when its lease runs out, and not by a sweep.
    let sweep = delivery
        .dead_letters
        .clone()
        .filter(|_| delivery.retry.is_none());
    let writing: [Option<Box<dyn Maintenance>>; 3] = [
        rules
            .reap_ms
            .map(|unseen_ms| Box::new(ConsumerReaper::new(unseen_ms)) as _),
        rules
            .trim
            .map(|retention| Box::new(StreamTrimmer::new(retention)) as _),
        sweep.map(|rule| Box::new(DeadLetterSweeper::new(rule)) as _),
    ];
    let alert = rules
        .alert
        .map(|limit| Box::new(PendingAlert { limit }) as _);
    let writing = writing
        .into_iter()
        .flatten()
        .filter(|_| delivery.pause == Pause::None);
    alert.into_iter().chain(writing).collect()
}
