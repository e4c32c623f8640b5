//! The limiters of one group, asked as one. The strictest decides.

use super::kind::{Limit, Limiter, Outgoing, Room};
use crate::base::error::Result;
use crate::host::Environment;
use crate::stream::Group;
use std::rc::Rc;

#[derive(Clone, Default)]
pub struct Limiters(Rc<[(Limit, Rc<dyn Limiter>)]>);

impl Limiters {
    /// A limit that has not changed keeps its limiter, so that setting a policy again resets nothing.
    pub(super) fn new(limits: &[Limit], earlier: &Self) -> Self {
        let start = |limit: &Limit| {
            let kept = earlier.0.iter().find(|(old, _)| old == limit).cloned();
            kept.unwrap_or_else(|| (limit.clone(), (limit.kind.start)(&limit.values)))
        };
        Self(limits.iter().map(start).collect())
    }

    fn all(&self) -> impl Iterator<Item = &dyn Limiter> {
        self.0.iter().map(|(_, limiter)| &**limiter)
    }

    pub fn room(&self, host: &dyn Environment) -> Option<Room> {
        self.all().filter_map(|limiter| limiter.room(host)).min()
    }

    pub fn room_for_pending(&self, group: Group, wanted: Option<u64>) -> Result<Option<u64>> {
        self.all().try_fold(None, |least, limiter| {
            let room = limiter.room_for_pending(group, wanted)?;
            Ok(room.into_iter().chain(least).min())
        })
    }

    pub fn count(&self, host: &dyn Environment, outgoing: Outgoing) {
        self.all().for_each(|limiter| limiter.count(host, outgoing));
    }

    pub fn await_settling(&self) -> bool {
        self.all().any(Limiter::awaits_settling)
    }

    pub fn forget_pending(&self) {
        self.all().for_each(Limiter::forget_pending);
    }

    pub fn remember(&self, host: &dyn Environment) -> bool {
        self.all().any(|limiter| limiter.remembers(host))
    }
}
