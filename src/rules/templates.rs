//! The templates of every database, as this server applies them.
//!
//! The filter calls in at any moment, so no borrow is held across a call to the server.

use super::{Book, Terms};
use crate::host::Db;
use crc::{CRC_32_ISCSI, Crc};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

static CRC32: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

#[derive(Default)]
pub struct Templates {
    /// None is empty.
    books: RefCell<BTreeMap<Db, Rc<Book>>>,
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

    pub fn book(&self, db: Db) -> Option<Rc<Book>> {
        self.books.borrow().get(&db).cloned()
    }

    pub fn databases(&self) -> Vec<Db> {
        self.books.borrow().keys().copied().collect()
    }

    /// Equal on servers whose templates have the same names. It is small enough for a metric's value.
    pub fn digest_of_names(&self) -> u64 {
        let books = self.books.borrow();
        let names = books.iter().flat_map(|(db, book)| {
            book.templates()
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
    pub fn put(&self, db: Db, book: Book) -> bool {
        if self.book(db).unwrap_or_default().as_ref() == &book {
            return false;
        }
        let mut books = self.books.borrow_mut();
        match book.templates() {
            [] => books.remove(&db),
            _ => books.insert(db, Rc::new(book)),
        };
        self.count
            .set(books.values().map(|book| book.templates().len()).sum());
        self.edition.update(|edition| edition + 1);
        true
    }

    /// In any database, since the filter is not told which is meant.
    pub fn may_match_key(&self, key: &[u8]) -> bool {
        self.books
            .borrow()
            .values()
            .any(|book| book.matches_key(key))
    }

    /// Whether some template for these names has terms that are `wanted`. Without `group`, for any group.
    pub fn may_give(&self, key: &[u8], group: Option<&[u8]>, wanted: fn(&Terms) -> bool) -> bool {
        let books = self.books.borrow();
        let mut all = books.values().flat_map(|book| book.templates());
        all.any(|template| {
            wanted(&template.rules.terms)
                && group.map_or_else(
                    || template.matches_key(key),
                    |group| template.matches(key, group),
                )
        })
    }
}
