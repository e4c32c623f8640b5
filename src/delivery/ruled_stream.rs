//! The groups with rules of a stream that a producer's command names.

use crate::base::error::Result;
use crate::jobs::fence::is_fenced;
use crate::lease::{GroupState, GroupStates};
use crate::rules::DeliveryRules;
use crate::stream::{Group, GroupInfo, Groups, Stream};
use std::collections::BTreeSet;
use std::rc::Rc;

/// Finds a group's rules, also where no command has needed them yet.
pub type RulesOf<'a> = dyn Fn(Group) -> Option<(Rc<GroupState>, Rc<DeliveryRules>)> + 'a;

/// A group whose reads the module serves.
pub struct Ruled {
    pub info: GroupInfo,
    pub state: Rc<GroupState>,
    pub rules: Rc<DeliveryRules>,
}

#[derive(Clone, Copy)]
pub struct RuledStream<'a> {
    pub stream: Stream<'a>,
    pub group_states: &'a GroupStates,
    pub rules_of: &'a RulesOf<'a>,
}

impl RuledStream<'_> {
    pub fn groups(self) -> Result<Vec<Ruled>> {
        let (stream, mut has_state) = (self.stream, false);
        if !matches!(stream.find(), Ok(Some(_))) {
            return Ok(Vec::new());
        }
        self.group_states
            .visit(stream.key, None, |_| has_state = true);
        let groups = match stream.listable_groups()? {
            Groups::Listed(groups) => groups,
            Groups::TooMany(_) if has_state => stream.all_groups()?,
            Groups::TooMany(_) => Vec::new(),
        };
        let with_rules = |info: GroupInfo| {
            let (state, rules) = (self.rules_of)(stream.group(&info.name))?;
            (rules.serve_reads() && !is_fenced(&info)).then_some(Ruled { info, state, rules })
        };
        Ok(groups.into_iter().filter_map(with_rules).collect())
    }

    /// Visits the streams of this name in the other databases, each with its database selected. The
    /// filter knows a stream by its name alone, and so must hear of them all.
    pub fn visit_namesakes(self, mut visit: impl FnMut(&[Ruled]) -> Result<()>) -> Result<()> {
        let (Stream { host, key }, home) = (self.stream, self.stream.host.db());
        let mut databases = BTreeSet::from_iter(self.group_states.templates.databases(host));
        (self.group_states).visit(key, None, |state| databases.extend(state.db()));
        databases.remove(&home);
        let outcome = databases.into_iter().try_for_each(|db| {
            host.select(db);
            visit(&self.groups()?)
        });
        host.select(home);
        outcome
    }
}
