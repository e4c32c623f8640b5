//! Work that a client waits for. Unlike a job it has no record, and it stops when its client goes.

use super::Watch;
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::panics::{catch_panic, fault};
use crate::base::value::Value;
use crate::host::{Db, Host, Waiter};
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::vec::IntoIter;

const ITEMS_WRITTEN_AT_ONCE: usize = 32;
const REST_WHILE_WAITING: Duration = Duration::from_millis(5);

pub trait Query {
    /// One page of work; the answer once there is one.
    fn step(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>>;

    /// The answer for a caller that cannot wait, when its time is up.
    fn unfinished(&mut self, host: &dyn Host) -> Result<Value>;

    /// Whether it can do nothing for now.
    fn is_waiting(&self, _host: &dyn Host) -> bool {
        false
    }

    fn run_until(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>> {
        loop {
            match self.step(host, deadline)? {
                None if !deadline.is_due() && !self.is_waiting(host) => {}
                answer => return Ok(answer),
            }
        }
    }
}

struct Running {
    query: Box<dyn Query>,
    db: Db,
    waiter: Box<dyn Waiter>,
    watch: Option<Watch>,
    /// What is left to write of an answer that is a long array.
    unsent: Option<IntoIter<Value>>,
    rests_until: Option<Instant>,
}

impl Running {
    fn is_wanted(&self) -> bool {
        !self.waiter.is_gone()
    }

    fn compute(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>> {
        host.select(self.db);
        match self.watch.as_ref().and_then(Watch::loss) {
            Some(loss) => refuse!("{}; run the command again", loss.describe()),
            None => catch_panic(|| {
                fault::site("query");
                self.query.run_until(host, deadline)
            }),
        }
    }
}

#[derive(Default)]
pub struct Queries(VecDeque<Running>);

impl Queries {
    pub fn add(
        &mut self,
        query: Box<dyn Query>,
        db: Db,
        waiter: Box<dyn Waiter>,
        watch: Option<Watch>,
    ) {
        self.0.push_back(Running {
            query,
            db,
            waiter,
            watch,
            unsent: None,
            rests_until: None,
        });
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `past` is any moment that has passed.
    pub fn due(&self, past: Instant) -> Option<Instant> {
        self.0
            .iter()
            .map(|running| running.rests_until.unwrap_or(past))
            .min()
    }

    pub fn forget_gone_waiters(&mut self) {
        self.0.retain(Running::is_wanted);
    }

    /// Gives the next query its slice.
    pub fn work(&mut self, host: &dyn Host, deadline: Deadline) {
        let Some(mut running) = self.0.pop_front().filter(Running::is_wanted) else {
            return;
        };
        if let Some(unsent) = &mut running.unsent {
            if !running.waiter.write_items(unsent, &|| deadline.is_due()) {
                self.0.push_back(running);
            }
            return;
        }
        running.rests_until = None;
        match running.compute(host, deadline).transpose() {
            Some(Ok(Value::Array(items)))
                if items.len() > ITEMS_WRITTEN_AT_ONCE
                    && running.waiter.begin_array(items.len()) =>
            {
                running.unsent = Some(items.into_iter());
                self.0.push_back(running);
            }
            Some(answer) => running.waiter.answer(answer),
            None => {
                running.rests_until = running
                    .query
                    .is_waiting(host)
                    .then(|| host.now() + REST_WHILE_WAITING);
                self.0.push_back(running);
            }
        }
    }
}
