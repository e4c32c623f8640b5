//! The background work for the rules. `RETRY` and `MAXPENDING` have none here: the folder `delivery`
//! applies them.

mod alert;
mod duty;
mod reap;
mod siblings;
mod sweep;
mod sweep_pass;
mod trim;

pub use duty::{Duty, DutyTurn, Next};
pub use siblings::{FEW_GROUPS, Siblings};

use crate::rules::{Activity, Pause, Rules};
use alert::AlertDuty;
use reap::ReapDuty;
use sweep::SweepDuty;
use trim::TrimDuty;

/// One duty for each rule that is set. If several are due together, they run in this order.
pub fn of(rules: &Rules) -> Vec<Box<dyn Duty>> {
    let terms = &rules.terms;
    // With `RETRY`, an entry is dead-lettered when its lease runs out, and not by a sweep.
    let sweep = terms.dead_letters.clone().filter(|_| terms.retry.is_none());
    let writing: [Option<Box<dyn Duty>>; 3] = [
        rules
            .reap_ms
            .map(|unseen_ms| Box::new(ReapDuty::new(unseen_ms)) as _),
        rules
            .trim
            .map(|retention| Box::new(TrimDuty::new(retention)) as _),
        sweep.map(|rule| Box::new(SweepDuty::new(rule)) as _),
    ];
    let alert = rules.alert.map(|limit| Box::new(AlertDuty { limit }) as _);
    let writing = writing
        .into_iter()
        .flatten()
        .filter(|_| terms.pause == Pause::None);
    alert.into_iter().chain(writing).collect()
}
