//! The templates of every database, as this server applies them.
//!
//! The filter calls in at any moment, so no borrow is held across a call to the server.

use super::{DeliveryRules, TemplateSet};
use crate::host::Db;
use crc::{CRC_32_ISCSI, Crc};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

static CRC32: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

#[derive(Default)]
pub struct Templates {
    /// None is empty.
    sets: RefCell<BTreeMap<Db, Rc<TemplateSet>>>,
    count: Cell<usize>,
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

    pub fn in_db(&self, db: Db) -> Option<Rc<TemplateSet>> {
        self.sets.borrow().get(&db).cloned()
    }

    pub fn databases(&self) -> Vec<Db> {
        self.sets.borrow().keys().copied().collect()
    }

    /// Equal on servers whose templates have the same names. It is small enough for a metric's value.
    pub fn digest_of_names(&self) -> u64 {
        let sets = self.sets.borrow();
        let names = sets.iter().flat_map(|(db, set)| {
            set.templates()
                .iter()
                .map(move |template| (db, &template.name))
        });
        let mut digest = CRC32.digest();
        for (db, name) in names {
            [&db.to_be_bytes()[..], &name.len().to_be_bytes(), name]
                .iter()
                .for_each(|part| digest.update(part));
        }
        digest.finalize().into()
    }

    /// Answers whether that is a change.
    pub fn put(&self, db: Db, set: TemplateSet) -> bool {
        if self.in_db(db).unwrap_or_default().as_ref() == &set {
            return false;
        }
        let mut sets = self.sets.borrow_mut();
        match set.templates() {
            [] => sets.remove(&db),
            _ => sets.insert(db, Rc::new(set)),
        };
        self.count
            .set(sets.values().map(|set| set.templates().len()).sum());
        self.edition.update(|edition| edition + 1);
        true
    }

    /// In any database, since the filter is not told which is meant.
    pub fn may_match_key(&self, key: &[u8]) -> bool {
        self.sets.borrow().values().any(|set| set.matches_key(key))
    }

    /// Whether some template for these names has rules that are `wanted`. Without `group`, for any group.
    pub fn may_give(
        &self,
        key: &[u8],
        group: Option<&[u8]>,
        wanted: fn(&DeliveryRules) -> bool,
    ) -> bool {
        let sets = self.sets.borrow();
        let mut all = sets.values().flat_map(|set| set.templates());
        all.any(|template| {
            wanted(&template.rules.delivery)
                && group.map_or_else(
                    || template.matches_key(key),
                    |group| template.matches(key, group),
                )
        })
    }
}
