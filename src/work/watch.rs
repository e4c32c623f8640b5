//! Tells work that spans ticks when its target is gone, so that it never acts on another stream
//! or group that merely has the same name.

use super::{Place, Swap};
use crate::base::error::{Code, Result};
use crate::base::panics::catch_panic;
use crate::base::value::Bytes;
use crate::host::{Db, Host};
use crate::stream::{Group, GroupName, Stream};
use foldhash::HashMap;
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

/// The key, and perhaps the group, that some work is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub key: &'a [u8],
    pub group: Option<&'a [u8]>,
}

impl<'a> Subject<'a> {
    pub fn key(key: &'a [u8]) -> Self {
        Self { key, group: None }
    }
}

impl<'a> From<Group<'a>> for Subject<'a> {
    fn from(group: Group<'a>) -> Self {
        Self {
            key: group.stream.key,
            group: Some(group.name),
        }
    }
}

impl<'a> From<&'a GroupName> for Subject<'a> {
    fn from(name: &'a GroupName) -> Self {
        Self {
            key: &name.key,
            group: Some(&name.group),
        }
    }
}

/// How a target was lost. If several apply, the last in this list is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    GroupDestroyed,
    Moved,
    Swapped,
    Deleted,
    /// Before the watch began. The target may be the same one, or a backup.
    Undone,
    Flushed,
}

impl Loss {
    pub fn describe(self) -> &'static str {
        match self {
            Loss::GroupDestroyed => "the group was destroyed meanwhile",
            Loss::Moved => "the key was renamed or moved meanwhile",
            Loss::Swapped => "the database was swapped meanwhile",
            Loss::Deleted => "the key was deleted, replaced, expired or evicted meanwhile",
            Loss::Undone => {
                "what it had dropped is back, so the key was restored or the group was rewound meanwhile"
            }
            Loss::Flushed => "the database was flushed or reloaded meanwhile",
        }
    }
}

/// How often each was done to a stream since its watch began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    /// `XGROUP SETID`, on any of its groups.
    pub repositionings: u64,
    /// `XSETID`.
    pub renumberings: u64,
}

struct Target {
    home: Cell<Db>,
    db: Cell<Db>,
    key: RefCell<Bytes>,
    group: Option<Bytes>,
    loss: Cell<Option<Loss>>,
    /// False once it has been freed. A target that has only moved is lost, and still exists.
    exists: Cell<bool>,
    changes: Cell<Changes>,
}

impl Target {
    fn lose(&self, loss: Loss) {
        self.loss.set(self.loss.get().max(Some(loss)));
        if matches!(loss, Loss::GroupDestroyed | Loss::Deleted) {
            self.exists.set(false);
        }
    }
}

/// Dropping it ends the watch.
pub struct Watch(Rc<Target>);

impl Watch {
    pub fn loss(&self) -> Option<Loss> {
        self.0.loss.get()
    }

    pub fn mark_undone(&self) {
        self.0.lose(Loss::Undone);
    }

    pub fn target_exists(&self) -> bool {
        self.0.exists.get()
    }

    /// The database that the watch began in, under the number it has now.
    pub fn home(&self) -> Db {
        self.0.home.get()
    }

    /// Where the key is now, or last was.
    pub fn place(&self) -> Place {
        Place {
            db: self.0.db.get(),
            key: self.0.key.borrow().clone(),
        }
    }

    pub fn changes(&self) -> Changes {
        self.0.changes.get()
    }
}

/// Events arrive in the middle of the module's own calls, so this is kept apart from the rest of
/// its state and holds no borrow across a call.
#[derive(Default)]
pub struct Watchlist {
    by_key: RefCell<HashMap<Bytes, Vec<Weak<Target>>>>,
    /// The targets that are between the two events of one `RENAME` or `MOVE`.
    in_transit: RefCell<Vec<Rc<Target>>>,
    is_overlooking: Cell<bool>,
}

impl Watchlist {
    /// Watches a key of the selected database.
    pub fn watch(&self, host: &dyn Host, Subject { key, group }: Subject) -> Watch {
        host.subscribe_to_keyspace();
        let target = Rc::new(Target {
            home: Cell::new(host.db()),
            db: Cell::new(host.db()),
            key: RefCell::new(key.to_vec()),
            group: group.map(<[u8]>::to_vec),
            loss: Cell::new(None),
            exists: Cell::new(true),
            changes: Cell::default(),
        });
        self.enlist(&target);
        Watch(target)
    }

    fn enlist(&self, target: &Rc<Target>) {
        let key = target.key.borrow().clone();
        self.by_key
            .borrow_mut()
            .entry(key)
            .or_default()
            .push(Rc::downgrade(target));
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.borrow().is_empty()
    }

    pub fn forget_ended(&self) {
        self.by_key.borrow_mut().retain(|_, targets| {
            targets.retain(|target| target.strong_count() > 0);
            !targets.is_empty()
        });
    }

    fn at(&self, db: Db, key: &[u8]) -> Vec<Rc<Target>> {
        let by_key = self.by_key.borrow();
        let named = by_key
            .get(key)
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade);
        // A deleted target does not follow a later key of the same name.
        named
            .filter(|target| target.db.get() == db && *target.key.borrow() == key)
            .filter(|target| target.exists.get() || target.loss.get() < Some(Loss::Deleted))
            .collect()
    }

    fn all(&self) -> Vec<Rc<Target>> {
        let mut all: Vec<_> = self
            .by_key
            .borrow()
            .values()
            .flatten()
            .filter_map(Weak::upgrade)
            .collect();
        // A renamed target is listed under each name that it has had.
        all.sort_by_key(Rc::as_ptr);
        all.dedup_by_key(|target| Rc::as_ptr(target));
        all
    }

    /// Runs `swap`, which replaces a stream with a faithful copy. Work on that stream carries on.
    pub fn overlook(&self, swap: impl FnOnce() -> Result<()>) -> Result<()> {
        self.is_overlooking.set(true);
        let outcome = catch_panic(swap);
        self.is_overlooking.set(false);
        outcome
    }

    /// A keyspace event in the selected database. True if it concerned a watched key.
    pub fn notice(&self, host: &dyn Host, event: &[u8], key: &[u8]) -> bool {
        let here = || self.at(host.db(), key);
        let lose_all = |loss| {
            let targets = here();
            targets.iter().for_each(|target| target.lose(loss));
            targets
        };
        let concerned = match event {
            _ if self.is_overlooking.get() => return false,
            b"del" | b"expired" | b"evicted" | b"restore" | b"copy_to" => lose_all(Loss::Deleted),
            b"rename_from" | b"move_from" => {
                self.in_transit.replace(lose_all(Loss::Moved));
                return !self.in_transit.borrow().is_empty();
            }
            b"rename_to" | b"move_to" => {
                let overwritten = lose_all(Loss::Deleted);
                for target in self.in_transit.take() {
                    target.db.set(host.db());
                    target.key.replace(key.to_vec());
                    self.enlist(&target);
                }
                overwritten
            }
            b"xgroup-setid" | b"xsetid" => {
                for target in here() {
                    target.changes.update(|changes| Changes {
                        repositionings: changes.repositionings
                            + u64::from(event == b"xgroup-setid"),
                        renumberings: changes.renumberings + u64::from(event == b"xsetid"),
                    });
                }
                return false;
            }
            // The event does not say which group was destroyed. So check now, before a new group
            // can take the name.
            b"xgroup-destroy" => {
                let mut targets = here();
                targets.retain(|target| {
                    target
                        .group
                        .as_ref()
                        .is_some_and(|name| is_gone(host, key, name))
                });
                targets
                    .iter()
                    .for_each(|target| target.lose(Loss::GroupDestroyed));
                targets
            }
            _ => return false,
        };
        !concerned.is_empty()
    }

    /// `None` stands for every database.
    pub fn flushed(&self, db: Option<Db>) {
        for target in self.all() {
            if db.is_none_or(|db| db == target.home.get()) {
                target.lose(Loss::Flushed);
            }
            if db.is_none_or(|db| db == target.db.get()) {
                target.lose(Loss::Deleted);
            }
        }
    }

    pub fn swapped(&self, swap: Swap) {
        for target in self.all() {
            for db in [&target.home, &target.db] {
                if db.replace(swap.apply(db.get())) != db.get() {
                    target.lose(Loss::Swapped);
                }
            }
        }
    }
}

fn is_gone(host: &dyn Host, key: &[u8], group: &[u8]) -> bool {
    let found = Stream::new(host, key).group(group).require_exists();
    found.is_err_and(|error| error.is(Code::NoGroup))
}
