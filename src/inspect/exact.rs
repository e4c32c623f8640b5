//! `STREAM.PENDINGSTATS … EXACT`: reads every pending entry, and counts every undelivered one.

use super::key_facts::KeyFacts;
use super::survey::{Survey, find_group};
use super::{Effort, Options, Sources};
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::value::Value;
use crate::host::{Direction, Host};
use crate::stream::{Group, GroupName, Id, Walk};
use crate::work::Query;
use std::ops::RangeInclusive;
use std::rc::Rc;

const ENTRIES_PER_STEP: u64 = 1000;

pub struct ExactStats {
    target: GroupName,
    facts: KeyFacts,
    survey: Survey,
    walk: Walk,
    uncounted: Option<RangeInclusive<Id>>,
}

impl ExactStats {
    /// Covers only the IDs that are pending now, so that it ends however fast new ones come.
    pub fn new(group: Group, sources: &Rc<Sources>, options: Options) -> Result<Self> {
        let (facts, info) = find_group(group, sources)?;
        let begin = || Survey::begin(group, &facts, &info, options, Effort::FULL);
        // A list short enough for the default form to read whole is read at once here too, so that
        // it works in a script.
        let at_once = (info.pending <= Effort::FULL.read_whole)
            .then(|| begin()?.read(group, Effort::FULL))
            .transpose()?;
        let (mut survey, walk) = match at_once.filter(Survey::is_exact) {
            Some(survey) => (survey, Walk::default()),
            None => {
                let survey = begin()?;
                let walk = Walk::new(survey.range.clone(), None);
                (survey, walk)
            }
        };

        let undelivered = &mut survey.undelivered;
        let uncounted = undelivered
            .oldest
            .filter(|_| !undelivered.exact)
            .and_then(|oldest| {
                undelivered.set_exact(0);
                Some(oldest..=group.stream.last_in(oldest..=Id::MAX)?)
            });
        Ok(Self {
            target: group.into(),
            facts,
            survey,
            walk,
            uncounted,
        })
    }
}

impl Query for ExactStats {
    fn step(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>> {
        let group = self.target.on(host);
        if !self.walk.is_over() {
            self.walk.page(group, deadline, |rows| {
                let ids = rows.iter().map(|row| row.id);
                let orphaned = group.stream.orphaned(ids, group.stream.page_limit());
                let orphans = orphaned.iter().filter(|&&is_orphan| is_orphan).count();
                self.survey
                    .tally
                    .add(group, &rows[..orphaned.len()], orphans as u64);
                Ok(orphaned.len())
            })?;
        } else if let Some(ids) = self.uncounted.take() {
            let counted =
                group
                    .stream
                    .count_up_to(ids.clone(), Direction::OldestFirst, ENTRIES_PER_STEP);
            let undelivered = &mut self.survey.undelivered;
            undelivered.set_exact(undelivered.count + counted.count);
            self.uncounted = counted
                .last
                .filter(|_| !counted.is_all)
                .and_then(Id::next)
                .map(|next| next..=*ids.end());
        } else {
            return Ok(Some(self.survey.conclude(group, &self.facts)?.to_value()));
        }
        Ok(None)
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        refuse!(
            "EXACT has to wait for a group this large, which it cannot in MULTI, in a script or \
             on a cluster replica; leave it out for a sample"
        )
    }
}
