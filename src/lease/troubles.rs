//! Why a group's delivery rules are not applied in full, which its policy shows as `held-up`.

use super::Moment;
use crate::catalog::{DataId, Databases};
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

/// How long a command that got past the rules is reported.
const BYPASS_SHOWN_MS: u64 = 60_000;

/// The groups that may be held up, so that counting them need not visit the others.
#[derive(Default)]
pub struct TroubledGroups(RefCell<Vec<Weak<Troubles>>>);

impl TroubledGroups {
    pub fn forget_bypasses(&self) {
        let all = self.0.borrow();
        all.iter()
            .filter_map(Weak::upgrade)
            .for_each(|troubles| _ = troubles.bypass.take());
    }

    /// Forgets those that have recovered or whose data has ended, and counts the rest.
    pub fn count(&self, now: Moment, databases: &Databases) -> usize {
        let mut all = self.0.borrow_mut();
        all.retain(|group| {
            group.upgrade().is_some_and(|troubles| {
                troubles
                    .is_listed
                    .set(!databases.has_ended(troubles.data) && troubles.first(now).is_some());
                troubles.is_listed.get()
            })
        });
        all.len()
    }
}

#[derive(Default)]
pub struct Troubles {
    reading: RefCell<Option<String>>,
    giving_up: RefCell<Option<String>>,
    bypass: RefCell<Option<(String, Moment)>>,
    is_rate_limited: Cell<bool>,
    data: DataId,
    list: Rc<TroubledGroups>,
    is_listed: Cell<bool>,
}

impl Troubles {
    pub fn new(data: DataId, list: Rc<TroubledGroups>) -> Rc<Self> {
        Rc::new(Self {
            data,
            list,
            ..Self::default()
        })
    }

    fn list_if(self: &Rc<Self>, is_troubled: bool) {
        if is_troubled && !self.is_listed.replace(true) {
            self.list.0.borrow_mut().push(Rc::downgrade(self));
        }
    }

    /// Why the last look at the pending list failed.
    pub fn set_reading(self: &Rc<Self>, why: Option<String>) {
        self.list_if(why.is_some());
        self.reading.replace(why);
    }

    /// Why the last try to give up on entries failed.
    pub fn set_giving_up(self: &Rc<Self>, why: Option<String>) {
        self.list_if(why.is_some());
        self.giving_up.replace(why);
    }

    /// How a command last got past the rules, and when.
    pub fn set_bypass(self: &Rc<Self>, how: Option<(String, Moment)>) {
        self.list_if(how.is_some());
        self.bypass.replace(how);
    }

    /// Answers whether it was before.
    pub fn set_rate_limited(self: &Rc<Self>, is_limited: bool) -> bool {
        self.list_if(is_limited);
        self.is_rate_limited.replace(is_limited)
    }

    /// The gravest.
    pub fn first(&self, now: Moment) -> Option<String> {
        let bypass = self.bypass.borrow().clone();
        let bypass = bypass.filter(|(_, at)| now.ms_since(*at) < BYPASS_SHOWN_MS);
        let is_limited = self.is_rate_limited.get();
        (self.reading.borrow().clone())
            .or_else(|| self.giving_up.borrow().clone())
            .or(bypass.map(|(how, _)| how))
            .or_else(|| is_limited.then(|| "dead-lettering is at its rate limit".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_counts_once_while_it_has_any_trouble_and_again_after_a_relapse() {
        let (list, now) = (Rc::<TroubledGroups>::default(), Moment::default());
        let [first, second, _healthy] = [(); 3].map(|()| Troubles::new(DataId::ANY, list.clone()));
        first.set_reading(Some("no XPENDING".into()));
        first.set_rate_limited(true);
        second.set_bypass(Some(("a native read".into(), now)));
        assert_eq!(list.count(now, &Databases::default()), 2);

        let later = now.after(BYPASS_SHOWN_MS);
        first.set_reading(None);
        assert_eq!(list.count(later, &Databases::default()), 1);
        second.set_giving_up(Some("no memory".into()));
        assert_eq!(list.count(later, &Databases::default()), 2);
        drop(first);
        assert_eq!(list.count(later, &Databases::default()), 1);
    }
}
