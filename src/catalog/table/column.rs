//! One kind of fact, for each stream or for each of its groups.

use super::databases::{DataId, Databases};
use crate::catalog::sizes::{NameHash, Sizes};
use crate::stream::{Group, Stream};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

/// How many rows of a column one step of the sweep looks at.
const SWEPT_AT_ONCE: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub stream: NameHash,
    /// A group or a consumer. The default stands for the whole stream.
    pub part: NameHash,
    pub data: DataId,
}

impl Row {
    pub const ALL: RangeInclusive<Self> = Self {
        stream: NameHash(0),
        part: NameHash(0),
        data: DataId::ANY,
    }..=Self {
        stream: NameHash(u64::MAX),
        part: NameHash(u64::MAX),
        data: DataId::LAST,
    };

    /// For a name in any database.
    #[inline]
    pub fn named(key: &[u8]) -> Self {
        Self {
            stream: NameHash::of(key),
            ..Self::default()
        }
    }

    /// A stream's rows in every database; with `group`, those of that group.
    #[inline]
    pub fn all_named(key: &[u8], group: Option<&[u8]>) -> RangeInclusive<Self> {
        let (stream, part) = (NameHash::of(key), group.map(NameHash::of));
        let first = Self {
            stream,
            part: part.unwrap_or_default(),
            data: DataId::ANY,
        };
        first..=Self {
            stream,
            part: part.unwrap_or(NameHash(u64::MAX)),
            data: DataId::LAST,
        }
    }
}

/// How long a row stays, unless its data ends before.
pub enum Kept<V> {
    /// While the sizes have a record of the name.
    WhileMeasured,
    /// Until the monitor finds that the stream has gone.
    WhileMonitored,
    While(fn(&V) -> bool),
}

/// The filter and the module's own writes call in at any moment, so no closure here may write to the server.
pub struct Column<V> {
    pub databases: Rc<Databases>,
    rows: RefCell<BTreeMap<Row, V>>,
    kept: Kept<V>,
    /// Past this many rows, others make room.
    most: usize,
    swept_up_to: Cell<Row>,
}

impl<V> Column<V> {
    pub(super) fn new(databases: Rc<Databases>, kept: Kept<V>, most: usize) -> Self {
        Self {
            databases,
            rows: RefCell::default(),
            kept,
            most,
            swept_up_to: Cell::default(),
        }
    }

    /// In the selected database.
    pub fn row_of(&self, stream: Stream) -> Row {
        Row {
            data: self.databases.id_of(stream.host.db()),
            ..Row::named(stream.key)
        }
    }

    pub fn row_of_group(&self, group: Group) -> Row {
        Row {
            part: NameHash::of(group.name),
            ..self.row_of(group.stream)
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.rows.borrow().len()
    }

    pub fn get(&self, row: Row) -> Option<V>
    where
        V: Copy,
    {
        self.rows.borrow().get(&row).copied()
    }

    #[inline]
    pub fn read<T>(&self, row: Row, read: impl FnOnce(&V) -> T) -> Option<T> {
        self.rows.borrow().get(&row).map(read)
    }

    /// `None` if there is no such row.
    #[inline]
    pub fn change<T>(&self, row: Row, change: impl FnOnce(&mut V) -> T) -> Option<T> {
        self.rows.borrow_mut().get_mut(&row).map(change)
    }

    pub fn put(&self, row: Row, value: V) {
        let mut rows = self.rows.borrow_mut();
        if rows.len() >= self.most && !rows.contains_key(&row) {
            rows.pop_first();
        }
        rows.insert(row, value);
    }

    #[inline]
    pub fn change_or_add(&self, row: Row, change: impl FnOnce(&mut V))
    where
        V: Default,
    {
        let mut rows = self.rows.borrow_mut();
        if rows.len() >= self.most && !rows.contains_key(&row) {
            rows.pop_first();
        }
        change(rows.entry(row).or_default());
    }

    /// Leaves out the rows whose data has ended.
    #[inline]
    pub fn visit(&self, rows: RangeInclusive<Row>, mut visit: impl FnMut(&V)) {
        for (row, value) in self.rows.borrow().range(rows) {
            if !self.databases.has_ended(row.data) {
                visit(value);
            }
        }
    }

    pub fn first<T>(&self, rows: RangeInclusive<Row>, read: impl FnOnce(&V) -> T) -> Option<T> {
        self.rows
            .borrow()
            .range(rows)
            .next()
            .map(|(_, value)| read(value))
    }

    pub fn change_each(&self, rows: RangeInclusive<Row>, change: impl FnMut(&mut V)) {
        let mut all = self.rows.borrow_mut();
        all.range_mut(rows).map(|(_, value)| value).for_each(change);
    }

    pub fn remove(&self, row: Row) -> Option<V> {
        self.rows.borrow_mut().remove(&row)
    }

    pub fn remove_each(&self, rows: RangeInclusive<Row>) {
        self.remove_where(rows, usize::MAX, |_, _| true);
    }

    /// It visits every row.
    pub fn retain(&self, mut keeps: impl FnMut(&V) -> bool) {
        self.rows.borrow_mut().retain(|_, value| keeps(value));
    }

    /// Looks at up to `most` rows. Answers how many it removed, and the row that it would look at next.
    fn remove_where(
        &self,
        range: impl std::ops::RangeBounds<Row>,
        most: usize,
        goes: impl Fn(&Row, &V) -> bool,
    ) -> (usize, Option<Row>) {
        let mut rows = self.rows.borrow_mut();
        let mut later = rows.range(range);
        let looked_at = later.by_ref().take(most);
        let gone: Vec<Row> = looked_at
            .filter(|(row, value)| goes(row, value))
            .map(|(row, _)| *row)
            .collect();
        let next = later.next().map(|(row, _)| *row);
        gone.iter().for_each(|row| _ = rows.remove(row));
        (gone.len(), next)
    }
}

/// What the table does with a column of any type.
pub(super) trait AnyColumn {
    /// One step. True if it has found so much to remove that the next should follow at once.
    fn sweep(&self, sizes: &Sizes) -> bool;
    fn forget(&self, stream: Stream);
}

impl<V> AnyColumn for Column<V> {
    fn sweep(&self, sizes: &Sizes) -> bool {
        let goes = |row: &Row, value: &V| {
            self.databases.has_ended(row.data)
                || match self.kept {
                    Kept::WhileMeasured => sizes.rules_out(row.stream),
                    Kept::WhileMonitored => false,
                    Kept::While(is_needed) => !is_needed(value),
                }
        };
        let (removed, next) = self.remove_where(self.swept_up_to.get().., SWEPT_AT_ONCE, goes);
        self.swept_up_to.set(next.unwrap_or_default());
        removed > SWEPT_AT_ONCE / 8
    }

    fn forget(&self, stream: Stream) {
        if let Kept::WhileMonitored = self.kept {
            let data = self.databases.id_of(stream.host.db());
            self.remove_where(Row::all_named(stream.key, None), usize::MAX, |row, _| {
                row.data == data
            });
        }
    }
}
