//! Which data each database holds. It follows a flush, a swap, a load and a change of role, on behalf of the table and the policies.

use crate::host::Db;
use crate::work::Swap;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

/// What happened to the server as a whole.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    LoadingStarted,
    Loaded,
    Promoted,
    Demoted,
    /// `None` stands for every database.
    Flushed(Option<Db>),
    Swapped(Swap),
}

/// Stands for what one database holds. `SWAPDB` takes it along, and any other [`Event`] ends it.
/// So what is filed under it needs no visit at such a moment, however much that is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataId(u64);

impl DataId {
    /// For what the filter learns, since it is not told the database. It never ends.
    pub const ANY: Self = Self(0);
    pub(super) const LAST: Self = Self(u64::MAX);
}

#[derive(Default)]
pub struct Databases {
    ids: RefCell<BTreeMap<Db, DataId>>,
    numbers: RefCell<BTreeMap<DataId, Db>>,
    last_id: Cell<u64>,
    events: Cell<u64>,
}

impl Databases {
    pub fn id_of(&self, db: Db) -> DataId {
        *self.ids.borrow_mut().entry(db).or_insert_with(|| {
            self.last_id.update(|last| last + 1);
            self.numbers
                .borrow_mut()
                .insert(DataId(self.last_id.get()), db);
            DataId(self.last_id.get())
        })
    }

    /// `None` once it has ended.
    pub fn db_of(&self, id: DataId) -> Option<Db> {
        self.numbers.borrow().get(&id).copied()
    }

    pub fn has_ended(&self, id: DataId) -> bool {
        id != DataId::ANY && self.db_of(id).is_none()
    }

    /// Rises with each event. After one, a name may stand for another stream.
    pub fn events(&self) -> u64 {
        self.events.get()
    }

    pub(super) fn handle(&self, event: Event) {
        let (mut ids, mut numbers) = (self.ids.borrow_mut(), self.numbers.borrow_mut());
        self.events.update(|events| events + 1);
        match event {
            Event::Swapped(Swap(first, second)) => {
                let moved = [(second, ids.remove(&first)), (first, ids.remove(&second))];
                for (db, id) in moved.into_iter().filter_map(|(db, id)| Some((db, id?))) {
                    ids.insert(db, id);
                    numbers.insert(id, db);
                }
            }
            Event::Flushed(Some(db)) => _ = ids.remove(&db).map(|id| numbers.remove(&id)),
            _ => (*ids, *numbers) = Default::default(),
        }
    }
}
