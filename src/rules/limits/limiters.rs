//! The limiters of one group, asked as one. The strictest decides.

use super::kind::{Limit, LimitKind, Limiter, Outgoing, Room};
use crate::base::error::Result;
use crate::host::Environment;
use crate::stream::Group;
use std::rc::Rc;

#[derive(Clone, Default)]
pub struct Limiters(Rc<[(&'static LimitKind, Rc<dyn Limiter>)]>);

impl Limiters {
    /// A rule that was set before keeps its limiter, so that a change of policy gives no new allowance.
    pub(super) fn new(limits: &[Limit], earlier: &Self) -> Self {
        let start = |limit: &Limit| {
            let kept = earlier.0.iter().find(|(kind, _)| limit.is(kind));
            let limiter = kept.map_or_else(limit.kind.start, |(_, limiter)| limiter.clone());
            limiter.set(&limit.values);
            (limit.kind, limiter)
        };
        Self(limits.iter().map(start).collect())
    }

    fn all(&self) -> impl Iterator<Item = &dyn Limiter> {
        self.0.iter().map(|(_, limiter)| &**limiter)
    }

    pub fn room(&self, host: &dyn Environment) -> Option<Room> {
        self.all().filter_map(|limiter| limiter.room(host)).min()
    }

    pub fn room_for_pending(
        &self,
        group: Group,
        exempt: u64,
        wanted: Option<u64>,
    ) -> Result<Option<u64>> {
        self.all().try_fold(None, |least, limiter| {
            let room = limiter.room_for_pending(group, exempt, wanted)?;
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
