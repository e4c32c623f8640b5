//! The groups with `DISCONNECT` that each connection has been seen in.

use foldhash::HashMap;
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

pub struct Connections<State> {
    groups: RefCell<HashMap<u64, Vec<Weak<State>>>>,
    is_wanted: Cell<bool>,
}

impl<State> Connections<State> {
    pub(super) fn new() -> Self {
        Self {
            groups: RefCell::default(),
            is_wanted: Cell::default(),
        }
    }

    /// Whether the server has to tell of the connections that close.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted.get()
    }

    pub(super) fn add(&self, connection: u64, state: &Rc<State>) {
        let mut groups = self.groups.borrow_mut();
        let states = groups.entry(connection).or_default();
        // The states of groups under a template come and go while a connection lasts.
        if states.len() == states.capacity() {
            states.retain(|other| other.strong_count() > 0 && other.as_ptr() != Rc::as_ptr(state));
        }
        states.push(Rc::downgrade(state));
        self.is_wanted.set(true);
    }

    pub(super) fn remove(&self, connection: u64) -> Vec<Rc<State>> {
        let states = self.groups.borrow_mut().remove(&connection);
        states.iter().flatten().filter_map(Weak::upgrade).collect()
    }
}
