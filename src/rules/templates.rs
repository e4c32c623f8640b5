//! The templates of every database, as this server applies them.
//!
//! The filter calls in at any moment, so no borrow is held across a call to the server.

use super::{DeliveryRules, Template, TemplateSet};
use crate::host::{Db, Host};
use crc::{CRC_32_ISCSI, Crc};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

static CRC32: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

#[derive(Default)]
pub struct Templates {
    /// Those of the module's arguments, if it has any. They apply in every database.
    configured: OnceCell<Rc<TemplateSet>>,
    /// Of the databases that have stored templates. Each includes the configured ones.
    sets: RefCell<BTreeMap<Db, Rc<TemplateSet>>>,
    count: Cell<usize>,
    pause_count: Cell<usize>,
    bound_backlogs: Cell<bool>,
    /// Rises with every change, so that rules that were worked out earlier can be told apart.
    edition: Cell<u64>,
}

impl Templates {
    #[inline]
    pub fn count(&self) -> usize {
        self.count.get()
    }

    #[inline]
    pub fn edition(&self) -> u64 {
        self.edition.get()
    }

    pub fn pause_count(&self) -> usize {
        self.pause_count.get()
    }

    /// Whether any has `MAXBACKLOG`.
    #[inline(always)]
    pub fn bound_backlogs(&self) -> bool {
        self.bound_backlogs.get()
    }

    pub fn in_db(&self, db: Db) -> Option<Rc<TemplateSet>> {
        (self.sets.borrow().get(&db).or(self.configured.get())).cloned()
    }

    pub fn has_configured(&self) -> bool {
        self.configured.get().is_some()
    }

    /// The databases in which a template may apply to something.
    pub fn databases(&self, host: &dyn Host) -> Vec<Db> {
        match self.has_configured() {
            true => host.filled_databases(),
            false => self.sets.borrow().keys().copied().collect(),
        }
    }

    /// For the load.
    pub fn configure(&self, set: TemplateSet) {
        if !set.templates().is_empty() && self.configured.set(Rc::new(set)).is_ok() {
            self.begin_edition();
        }
    }

    /// Whether `holds` for any template. It meets each once, in the order of the databases.
    #[inline]
    fn any(&self, mut holds: impl FnMut(Option<Db>, &Template) -> bool) -> bool {
        let mut configured = self
            .configured
            .get()
            .into_iter()
            .flat_map(|set| set.templates());
        configured.any(|template| holds(None, template))
            || self.sets.borrow().iter().any(|(&db, set)| {
                (set.templates().iter())
                    .any(|template| !template.is_configured && holds(Some(db), template))
            })
    }

    fn begin_edition(&self) {
        self.count.set(0);
        self.any(|_, _| {
            self.count.update(|count| count + 1);
            false
        });
        (self.pause_count).set(
            self.sets
                .borrow()
                .values()
                .map(|set| set.pauses().len())
                .sum(),
        );
        (self.bound_backlogs).set(self.any(|_, template| template.rules.delivery.bound_backlog()));
        self.edition.update(|edition| edition + 1);
    }

    /// Equal on servers whose templates have the same names. It is small enough for a metric's value.
    pub fn digest_of_names(&self) -> u64 {
        let mut digest = CRC32.digest();
        self.any(|db, Template { name, .. }| {
            [
                &db.unwrap_or(Db::MAX).to_be_bytes()[..],
                &name.len().to_be_bytes(),
                name,
            ]
            .iter()
            .for_each(|part| digest.update(part));
            false
        });
        digest.finalize().into()
    }

    /// Makes those of `set` that are not configured the database's stored templates.
    pub fn put(&self, db: Db, set: TemplateSet) {
        let stored = set.without_configured();
        if self.in_db(db).unwrap_or_default().without_configured() == stored {
            return;
        }
        let configured = self.configured.get().cloned().unwrap_or_default();
        match stored.is_empty() {
            true => self.sets.borrow_mut().remove(&db),
            false => (self.sets.borrow_mut()).insert(db, Rc::new(stored.over(&configured))),
        };
        self.begin_edition();
    }

    /// In any database, since the filter is not told which is meant.
    pub fn may_match_key(&self, key: &[u8]) -> bool {
        self.any(|_, template| template.matches_key(key))
    }

    /// Whether some template for these names has rules that are `wanted`. Without `group`, for any group.
    pub fn may_give(
        &self,
        key: &[u8],
        group: Option<&[u8]>,
        wanted: fn(&DeliveryRules) -> bool,
    ) -> bool {
        let pause = (self.pause_count() > 0).then(|| {
            let sets = self.sets.borrow();
            sets.values()
                .filter_map(|set| Some(set.pause_of(key)?.1))
                .max()
        });
        self.any(|_, template| {
            let rules = &template.rules.delivery;
            let is_wanted_when = |pause| {
                wanted(&DeliveryRules {
                    pause,
                    ..rules.clone()
                })
            };
            (wanted(rules) || pause.flatten().is_some_and(is_wanted_when))
                && group.map_or_else(
                    || template.matches_key(key),
                    |group| template.matches(key, group),
                )
        })
    }
}
