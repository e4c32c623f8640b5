//! A visit looks at one stream: it has its policies reviewed, and applies the templates to it.

use super::{LINGER, Policies};
use crate::base::error::{Code, Result};
use crate::base::pace::Deadline;
use crate::base::value::Bytes;
use crate::catalog::NameHash;
use crate::host::{Db, Host};
use crate::jobs::Counts;
use crate::policy::maintenance::{FEW_GROUPS, Next};
use crate::policy::own_policies::OwnPolicies;
use crate::rules::{Policy, Retention};
use crate::stream::{Groups, Stream};
use crate::teardown::Trimmer;
use crate::work::{Effect, Gate};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How soon a visit that has failed is made again.
const RETRY: Duration = Duration::from_secs(1);
/// A visit wakes every group. So a stream with many rests this long for each: before a visit for
/// commands, and before one for an alarm.
const REST_PER_GROUP: (Duration, Duration) = (Duration::from_millis(1), Duration::from_micros(150));

struct Visit {
    key: Bytes,
    /// The last is the one being visited.
    databases: Vec<Db>,
    /// What is left of its groups, once they are listed.
    groups: Option<Vec<Bytes>>,
    linger: Duration,
    due: Instant,
}

#[derive(Default)]
pub struct Visits {
    current: Option<Visit>,
    /// The streams with many groups, each with its last visit and its number of groups.
    resting: BTreeMap<NameHash, (Instant, u32)>,
}

impl Visits {
    pub fn is_under_way(&self) -> bool {
        self.current.is_some()
    }

    pub fn begin(&mut self, key: Bytes, databases: Vec<Db>, linger: Duration, due: Instant) {
        self.current = Some(Visit {
            key,
            databases,
            groups: None,
            linger,
            due,
        });
    }

    /// The groups that were listed may be those of another stream by now.
    pub fn interrupt(&mut self) {
        self.current
            .iter_mut()
            .for_each(|visit| visit.groups = None);
    }

    fn rest_after(&mut self, key: &[u8], groups: usize, now: Instant) {
        if groups > FEW_GROUPS {
            self.resting
                .retain(|_, (at, groups)| *at + REST_PER_GROUP.0 * *groups > now);
            self.resting.insert(
                NameHash::of(key),
                (now, u32::try_from(groups).unwrap_or(u32::MAX)),
            );
        }
    }
}

impl Policies {
    pub(super) fn visit_due(&self) -> Option<Instant> {
        let waiting = || {
            self.group_states
                .dirty_streams
                .due()
                .into_iter()
                .chain(self.quiet_streams.first_alarm())
                .min()
        };
        self.visits
            .current
            .as_ref()
            .map(|visit| visit.due)
            .or_else(waiting)
    }

    /// One step: the start of a visit, or one of its groups.
    pub(super) fn visit(&mut self, host: &dyn Host, gate: &mut Gate, deadline: Deadline) {
        let Some(mut visit) = self.visits.current.take() else {
            return self.begin_visit(host);
        };
        let Some(&db) = visit.databases.last() else {
            return;
        };
        host.select(db);
        let stream = Stream::new(host, &visit.key);
        let outcome = stream.without_touching(|| match visit.groups.as_mut().map(Vec::pop) {
            None => self
                .arrive(stream, gate, deadline)
                .map(|groups| visit.groups = Some(groups)),
            Some(None) => Ok(()),
            Some(Some(name)) => {
                let state_key = Policy::state_key_for(stream.key, &name);
                self.follow(stream.group(&name), &state_key, visit.linger)
                    .map(drop)
                    .or_else(|error| {
                        // An unreadable policy is reported where it is found.
                        if error.is(Code::TryAgain) {
                            Err(error)
                        } else {
                            Ok(())
                        }
                    })
            }
        });
        if outcome.is_err() {
            self.quiet_streams
                .wake_at(&visit.key, host.now() + RETRY, host.now());
        }
        if outcome.is_err() || visit.groups.as_ref().is_some_and(Vec::is_empty) {
            (_, visit.groups) = (visit.databases.pop(), None);
        }
        self.visits.current = Some(visit).filter(|visit| !visit.databases.is_empty());
    }

    fn begin_visit(&mut self, host: &dyn Host) {
        let (dirty_streams, now) = (self.group_states.dirty_streams.clone(), host.now());
        if dirty_streams.take_has_overflowed() {
            self.round.hurry(now);
        }
        let by_command = || dirty_streams.take_due().map(|key| (key, LINGER));
        let by_time = self
            .quiet_streams
            .first_alarm()
            .is_some_and(|at| dirty_streams.due().is_none_or(|due| at < due));
        let next = if by_time {
            self.quiet_streams
                .take_alarm()
                .map(|key| (key, Duration::ZERO))
        } else {
            by_command()
        };
        let Some((key, linger)) = next.filter(|_| !host.status().replica) else {
            return;
        };
        let last_visit = self.visits.resting.get(&NameHash::of(&key)).copied();
        let rest = if by_time {
            REST_PER_GROUP.1
        } else {
            REST_PER_GROUP.0
        };
        let resting_until = last_visit
            .map(|(at, groups)| at + rest * groups)
            .filter(|&until| until > now);
        // Its groups' alarms come one after another, so they stay awake.
        let linger = if last_visit.is_some() { LINGER } else { linger };
        // A pause holds commands that the filter has seen already.
        if let Some(later) = resting_until.or(host.status().paused.then(|| now + RETRY / 2)) {
            return self.quiet_streams.wake_at(&key, later, now);
        }
        let running = dirty_streams.policies_of(&key);
        self.visits.rest_after(&key, running.len(), now);
        running.into_iter().for_each(|id| self.review_soon(id, now));
        let templates = &self.group_states.templates;
        let mut databases = templates.databases(host);
        databases.retain(|&db| {
            templates
                .in_db(db)
                .is_some_and(|template_set| template_set.matches_key(&key))
        });
        if !databases.is_empty() {
            self.visits.begin(key, databases, linger, now);
        }
    }

    /// Answers the groups that a template may cover, and trims a stream that has none at all.
    fn arrive(
        &mut self,
        stream: Stream,
        gate: &mut Gate,
        deadline: Deadline,
    ) -> Result<Vec<Bytes>> {
        let (host, now) = (stream.host, stream.host.now());
        let Some((template_set, set_id)) = self
            .templates()
            .in_db(host.db())
            .zip(self.template_store.id_in(host.db()))
        else {
            return Ok(Vec::new());
        };
        if !matches!(stream.find(), Ok(Some(_))) {
            self.quiet_streams
                .retain_groups(set_id, stream.key, |_| false);
            return Ok(Vec::new());
        }
        let Groups::Listed(groups) = stream.listable_groups()? else {
            return Ok(Vec::new());
        };
        let exists = |name: &[u8]| {
            groups
                .binary_search_by(|info| info.name[..].cmp(name))
                .is_ok()
        };
        self.quiet_streams.retain_groups(set_id, stream.key, exists);
        if let Some(template) = groups
            .is_empty()
            .then(|| template_set.trimming(stream))
            .flatten()
            && let Next::After(wait) | Next::AfterNextReviewOr(wait) = trim_page(
                &self.siblings.policies,
                stream,
                template.rules.trim.unwrap_or_default(),
                gate,
                deadline,
            )?
        {
            self.quiet_streams.wake_at(stream.key, now + wait, now);
        }
        let is_matched = |name: &Bytes| {
            template_set
                .templates()
                .iter()
                .any(|template| template.matches(stream.key, name))
        };
        let matched: Vec<_> = groups
            .into_iter()
            .map(|info| info.name)
            .filter(is_matched)
            .collect();
        self.visits.rest_after(stream.key, matched.len(), now);
        Ok(matched)
    }
}

fn trim_page(
    policies: &OwnPolicies,
    stream: Stream,
    retention: Retention,
    gate: &mut Gate,
    deadline: Deadline,
) -> Result<Next> {
    if policies.is_queue(stream) {
        return Ok(Next::AfterNextReview);
    }
    let may_remove = || {
        policies.require_complete()?;
        gate.require_open(stream.host, Effect::of_trim(stream.host))
            .map(|()| true)
    };
    let mut counts = Counts::default();
    let is_done = Trimmer::new(stream, retention)
        .sparing_dead_letters()
        .page(stream, deadline, &mut counts, may_remove)?;
    Ok(if is_done {
        Next::after_review_or_ms(retention.until_too_old(stream))
    } else {
        Next::AT_ONCE
    })
}
