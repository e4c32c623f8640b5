//! Valkey 8.1 to 9.1.0 run keyspace handlers on the client whose command fired the event, after
//! selecting the event's database, and never select the old one again. So while any module
//! subscribes, `MOVE` and `COPY … DB` leave their client in the wrong database. This module's
//! subscription would cause that, so it puts the client back. Where a handler gets a spare
//! client instead, the repair does nothing.

use super::Command;
use crate::base::text::parse_number;
use crate::catalog::NameHash;
use crate::guard::{COPY_COMMAND, FilterContext, Guard, Redirection};
use crate::host::Db;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};

/// Nothing tells when a client leaves in the middle of a transaction, so the oldest are forgotten.
const MOST_TRANSACTIONS: usize = 10_000;

/// What one client has queued.
#[derive(Default)]
struct Transaction {
    selected: Option<Db>,
    /// The destination of each `COPY … DB`, and the database that it will run in.
    copies: VecDeque<(NameHash, Db)>,
}

/// The database that the running `MOVE` or `COPY` was sent in.
#[derive(Default)]
pub struct SenderDb {
    is_needed: Cell<bool>,
    db: Cell<Option<Db>>,
    selected_by_script: Cell<Option<Db>>,
    transactions: RefCell<BTreeMap<u64, Transaction>>,
}

impl SenderDb {
    /// To be called on Valkey, with the subscription to keyspace events.
    pub fn start(&self) {
        self.is_needed.set(true);
    }

    #[inline]
    pub fn is_needed(&self) -> bool {
        self.is_needed.get()
    }

    pub fn set(&self, db: Option<Db>) {
        self.db.set(db);
    }

    /// The database of the client whose command has just brought `key` to another one.
    pub fn take(&self, client_id: u64, key: &[u8], is_in_exec: bool) -> Option<Db> {
        let queued = || self.take_queued(client_id, key).filter(|_| is_in_exec);
        self.db.take().or_else(queued)
    }

    /// The copies before it have failed, and so fired no event.
    fn take_queued(&self, client_id: u64, destination: &[u8]) -> Option<Db> {
        let mut transactions = self.transactions.borrow_mut();
        let copies = &mut transactions.get_mut(&client_id)?.copies;
        let place = (copies.iter()).position(|(name, _)| *name == NameHash::of(destination))?;
        copies.drain(..=place).next_back().map(|(_, db)| db)
    }

    fn with_transaction(&self, client_id: u64, change: impl FnOnce(&mut Transaction)) {
        let mut transactions = self.transactions.borrow_mut();
        if transactions.len() >= MOST_TRANSACTIONS {
            transactions.pop_first();
        }
        change(transactions.entry(client_id).or_default());
    }

    fn note_select(&self, host: &impl FilterContext, db: Option<Db>) {
        let is_queued = || {
            host.connections(&[], &|_| false)
                .iter()
                .any(|it| it.is_in_transaction)
        };
        if host.is_in_script() {
            self.selected_by_script.set(db);
        } else if let Some(client_id) = host.sender_id().filter(|_| is_queued()) {
            self.with_transaction(client_id, |queued| queued.selected = db);
        }
    }

    /// Works the database out from the connection and its `SELECT`s. False if that is uncertain.
    fn note_copy(&self, host: &impl FilterContext, destination: &[u8]) -> bool {
        let Some((sender, client_id)) = host
            .connections(&[], &|_| false)
            .pop()
            .zip(host.sender_id())
        else {
            return false;
        };
        match (host.is_in_script(), self.selected_by_script.get()) {
            // The filter is not told where one script of a transaction ends and the next begins.
            (true, Some(_)) if host.is_in_exec() => return false,
            (true, selected) => self.set(selected.or(Some(sender.db))),
            (false, _) if sender.is_in_transaction => self.with_transaction(client_id, |queued| {
                let db = queued.selected.unwrap_or(sender.db);
                queued.copies.push_back((NameHash::of(destination), db));
            }),
            (false, _) => self.set(Some(sender.db)),
        }
        true
    }

    /// Neither the keyspace event nor the filter is told the database that a `COPY … DB` is sent in. A
    /// command of the module's is, so this answers that stand-in, if the sender has the right to it.
    pub(super) fn inspect<H: FilterContext>(
        &self,
        guard: &Guard,
        host: impl Fn() -> H,
        command: &impl Command,
    ) -> Option<&'static str> {
        if self.selected_by_script.get().is_some() && !host().is_in_script() {
            self.selected_by_script.set(None);
        }
        if command.is(0, "SELECT") {
            let db = parse_number(command.word(1)).and_then(|db| db.try_into().ok());
            self.note_select(&host(), db);
        } else if command.is(0, "MULTI") || command.is(0, "EXEC") {
            self.set(None);
            let client_id = command.client_id().filter(|_| command.is(0, "MULTI"));
            client_id.inspect(|id| drop(self.transactions.borrow_mut().remove(id)));
        } else if command.is(0, "COPY") {
            self.set(None);
            (3..command.count()).find(|&place| command.is(place, "DB"))?;
            let (host, words) = (host(), command.words());
            let redirected = [&[COPY_COMMAND.as_bytes()], &words[1..]].concat();
            match guard.users.redirection(&host, &words, &redirected) {
                Redirection::DeniedAnyway => {}
                Redirection::MayFail if self.note_copy(&host, words[2]) => {}
                _ => return Some(COPY_COMMAND),
            }
        }
        None
    }
}
