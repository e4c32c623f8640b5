//! The one table of what is remembered about streams and their groups.
//!
//! Each part of the module adds a [`Column`] of its own type, and needs no code for the server's events:
//! a row is filed under a [`DataId`], which follows them. One sweep frees the rows that are of no more use.

mod column;
mod databases;

pub use column::{Column, Kept, Row};
pub use databases::{DataId, Databases, Event};

use super::sizes::Sizes;
use crate::stream::Stream;
use column::AnyColumn;
use std::cell::RefCell;
use std::rc::Rc;

#[derive(Default)]
pub struct StreamTable {
    pub databases: Rc<Databases>,
    columns: RefCell<Vec<Rc<dyn AnyColumn>>>,
}

impl StreamTable {
    /// Past `most` rows, others make room.
    pub fn add_column<V: 'static>(&self, kept: Kept<V>, most: usize) -> Rc<Column<V>> {
        let column = Rc::new(Column::new(self.databases.clone(), kept, most));
        self.columns.borrow_mut().push(column.clone());
        column
    }

    /// For a stream of the selected database that has gone, or is not worth monitoring.
    pub fn forget(&self, stream: Stream) {
        (self.columns.borrow().iter()).for_each(|column| column.forget(stream));
    }

    pub(super) fn handle(&self, event: Event) {
        self.databases.handle(event);
    }

    /// One step in each column. True if there is much more to free.
    pub(super) fn sweep(&self, sizes: &Sizes) -> bool {
        let columns = self.columns.borrow();
        columns.iter().filter(|column| column.sweep(sizes)).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::FakeHost;
    use crate::work::Swap;

    #[test]
    fn rows_follow_a_swap_and_vanish_at_a_flush_long_before_they_are_freed() {
        let (table, sizes) = (
            StreamTable::default(),
            Sizes::new(FakeHost::default().clock),
        );
        let column = table.add_column(Kept::WhileMonitored, usize::MAX);
        let row = |db, key: &[u8]| Row {
            data: table.databases.id_of(db),
            ..Row::named(key)
        };
        column.put(Row::named(b"0"), "any");
        column.put(row(1, b"0"), "other");
        (0..1000).for_each(|key| column.put(row(0, key.to_string().as_bytes()), "many"));

        table.handle(Event::Swapped(Swap(0, 2)));
        assert_eq!(
            [0, 1, 2].map(|db| column.get(row(db, b"0"))),
            [None, Some("other"), Some("many")]
        );

        table.handle(Event::Flushed(Some(2)));
        let mut seen = Vec::new();
        column.visit(Row::all_named(b"0", None), |value| seen.push(*value));
        assert_eq!((seen, column.count()), (vec!["any", "other"], 1002));
        while table.sweep(&sizes) {}
        assert_eq!(column.count(), 2);

        table.handle(Event::Demoted);
        table.sweep(&sizes);
        assert_eq!(
            (column.count(), column.get(Row::named(b"0"))),
            (1, Some("any"))
        );
    }
}
