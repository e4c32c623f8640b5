//! Read-only work that a client waits for. Unlike a job it has no record, and it stops when its
//! client goes.

use super::Watch;
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::panics::{catch_panic, fault};
use crate::base::value::Value;
use crate::host::{Db, Host, Waiter};
use std::collections::VecDeque;
use std::vec::IntoIter;

const ITEMS_WRITTEN_AT_ONCE: usize = 32;

pub trait Query {
    /// One page of work; the answer once there is one.
    fn step(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>>;

    /// The answer for a caller that cannot wait, when its time is up.
    fn unfinished(&mut self, host: &dyn Host) -> Result<Value>;

    fn run_until(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>> {
        loop {
            match self.step(host, deadline)? {
                None if !deadline.is_due() => {}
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
}

impl Running {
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
        });
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn forget_gone_waiters(&mut self) {
        self.0.retain(|running| !running.waiter.is_gone());
    }

    /// Gives the next query its slice.
    pub fn work(&mut self, host: &dyn Host, deadline: Deadline) {
        let Some(mut running) = self
            .0
            .pop_front()
            .filter(|running| !running.waiter.is_gone())
        else {
            return;
        };
        if let Some(unsent) = &mut running.unsent {
            if !running.waiter.write_items(unsent, &|| deadline.is_due()) {
                self.0.push_back(running);
            }
            return;
        }
        match running.compute(host, deadline).transpose() {
            Some(Ok(Value::Array(items)))
                if items.len() > ITEMS_WRITTEN_AT_ONCE
                    && running.waiter.begin_array(items.len()) =>
            {
                running.unsent = Some(items.into_iter());
                self.0.push_back(running);
            }
            Some(answer) => running.waiter.answer(answer),
            None => self.0.push_back(running),
        }
    }
}
