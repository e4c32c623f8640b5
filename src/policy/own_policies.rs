//! What the groups' own policies mean for a trim that another rule makes: how much of their streams
//! they keep, and which streams are their queues.

use crate::base::error::{Code, Result};
use crate::base::value::Bytes;
use crate::catalog::{DataId, NameHash, PolicyId};
use crate::lease::GroupStates;
use crate::rules::{Policy, Retention, Source, TemplateSet};
use crate::stream::{GroupInfo, Stream};
use crate::teardown::Trimmer;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

struct Summary {
    stream: NameHash,
    group: NameHash,
    queue: Option<NameHash>,
    trim: Option<Retention>,
}

#[derive(Default)]
struct Index {
    by_id: BTreeMap<PolicyId, Summary>,
    counts: BTreeMap<DataId, usize>,
    /// Each policy under the names of its stream and of its queue.
    by_name: BTreeSet<(NameHash, PolicyId)>,
}

pub struct OwnPolicies {
    pub group_states: Rc<GroupStates>,
    index: RefCell<Index>,
}

impl OwnPolicies {
    pub fn new(group_states: Rc<GroupStates>) -> Self {
        Self {
            group_states,
            index: RefCell::default(),
        }
    }

    pub fn note(&self, id: PolicyId, policy: &Policy) {
        self.forget(id);
        if policy.source == Source::Own {
            let letters = policy.rules.delivery.dead_letters.as_ref();
            let summary = Summary {
                stream: NameHash::of(&policy.target.key),
                group: NameHash::of(&policy.target.group),
                queue: letters.map(|rule| NameHash::of(&rule.queue)),
                trim: policy.rules.trim,
            };
            let mut index = self.index.borrow_mut();
            let names = summary.queue.into_iter().chain([summary.stream]);
            index.by_name.extend(names.map(|name| (name, id)));
            index.by_id.insert(id, summary);
            *index.counts.entry(id.data).or_default() += 1;
        }
    }

    pub fn forget(&self, id: PolicyId) {
        let mut index = self.index.borrow_mut();
        if let Some(summary) = index.by_id.remove(&id) {
            for name in summary.queue.into_iter().chain([summary.stream]) {
                index.by_name.remove(&(name, id));
            }
            if let Some(count @ 2..) = index.counts.remove(&id.data) {
                index.counts.insert(id.data, count - 1);
            }
        }
    }

    pub fn count(&self) -> usize {
        let (index, databases) = (self.index.borrow(), &self.group_states.directory.databases);
        let current = index
            .counts
            .iter()
            .filter(|(data, _)| !databases.has_ended(**data));
        current.map(|(_, count)| count).sum()
    }

    /// Call this before a rule removes entries.
    pub fn require_complete(&self) -> Result<()> {
        match self.group_states.knows_every_policy() {
            true => Ok(()),
            false => {
                Err(Code::TryAgain.with("TRIM waits until every stored policy has been found"))
            }
        }
    }

    /// Visits the policies of the selected database that name `stream`.
    fn visit(&self, stream: Stream, mut visit: impl FnMut(NameHash, &Summary)) {
        let (name, index) = (NameHash::of(stream.key), self.index.borrow());
        let later = index.by_name.range((name, PolicyId::default())..);
        for (_, id) in later.take_while(|(other, _)| *other == name) {
            if self.group_states.directory.db_of(*id) == Some(stream.host.db()) {
                index.by_id.get(id).inspect(|summary| visit(name, summary));
            }
        }
    }

    pub fn is_queue(&self, stream: Stream) -> bool {
        let mut is_named = false;
        self.visit(stream, |name, summary| {
            is_named |= summary.queue == Some(name)
        });
        is_named
    }

    /// A trim for one rule. `template_set` has the templates that are to count beside it.
    pub fn trimmer(
        self: &Rc<Self>,
        stream: Stream,
        retention: Retention,
        template_set: Rc<TemplateSet>,
    ) -> Trimmer {
        let policies = self.clone();
        Trimmer::new(stream, retention).respecting(Box::new(move |stream, groups| {
            policies.bounds(stream, groups, &template_set)
        }))
    }

    fn bounds(
        &self,
        stream: Stream,
        groups: &[GroupInfo],
        template_set: &TemplateSet,
    ) -> BTreeMap<Retention, Bytes> {
        let (mut own, mut bounds) = (BTreeMap::new(), BTreeMap::new());
        self.visit(stream, |name, summary| {
            own.extend((summary.stream == name).then_some((summary.group, summary.trim)));
        });
        for GroupInfo { name, .. } in groups {
            let by_template = || {
                let mut templates = template_set.templates().iter();
                templates
                    .find(|template| template.matches(stream.key, name))?
                    .rules
                    .trim
            };
            let trim = own
                .get(&NameHash::of(name))
                .copied()
                .unwrap_or_else(by_template);
            if let Some(retention) = trim.filter(|kept| kept.is_bounded()) {
                bounds.entry(retention).or_insert_with(|| name.clone());
            }
        }
        bounds
    }
}
