//! Valkey 8.1 to 9.1.0 run keyspace handlers on the client whose command fired the event, after
//! selecting the event's database, and never select the old one again. So while any module
//! subscribes, `MOVE` and `COPY … DB` leave their client in the wrong database. This module's
//! subscription would cause that, so it puts the client back. Where a handler gets a spare
//! client instead, the repair does nothing.

use super::context::Context;
use super::filtered::{FilterHost, Filtered, Registration};
use super::keys;
use super::module::{Module, ServerLock};
use super::valkey::is_valkey;
use crate::base::panics::catch_panic;
use crate::base::text::parse_number;
use crate::catalog::{NameHash, Words};
use crate::guard::{COPY_COMMAND, FilterContext, Redirection};
use crate::host::{Db, Keyspace};
use redis_module::raw::RedisModuleCommandFilterCtx;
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
    filter: Registration,
    db: Cell<Option<Db>>,
    selected_by_script: Cell<Option<Db>>,
    transactions: RefCell<BTreeMap<u64, Transaction>>,
}

impl SenderDb {
    /// To be called with the subscription to keyspace events.
    pub fn start(&self, context: &Context) {
        if is_valkey() {
            self.filter.start(context, on_filter);
        }
    }

    pub fn is_needed(&self) -> bool {
        self.filter.is_active()
    }

    pub fn set(&self, db: Option<Db>) {
        self.db.set(db);
    }

    /// Makes `context` name the event's database now, and the client's own once it is dropped.
    pub fn repair(&self, context: &mut Context, event: &[u8], key: &[u8]) {
        match event {
            b"move_from" => self.set(Some(context.db())),
            b"move_to" | b"copy_to" => {
                // Inside `EXEC` the server names the transaction's database, not the event's.
                let named = context.db();
                context.select(keys::db_of(context, key).unwrap_or(named));
                let queued = || {
                    self.take_queued(context.client_id(), key)
                        .filter(|_| context.in_exec())
                };
                let home = self.db.take().or_else(queued);
                context.leave_in(home.unwrap_or(named));
            }
            _ => {}
        }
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

    fn note_select(&self, host: &FilterHost, db: Option<Db>) {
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
    fn note_copy(&self, host: &FilterHost, destination: &[u8]) -> bool {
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
}

unsafe extern "C" fn on_filter(filter: *mut RedisModuleCommandFilterCtx) {
    let _ = catch_panic(|| {
        // SAFETY: this is an entry point, and the filter context is valid during it.
        let (lock, mut command) = unsafe { (ServerLock::assume(), Filtered::new(filter)) };
        lock.module()
            .inspect(|module| inspect(module, &mut command));
        Ok(())
    });
}

/// Neither the keyspace event nor the filter is told the database that a `COPY … DB` is sent in. A
/// command of the module's is, so it is redirected there, if its sender has the right to that.
fn inspect(module: &Module, command: &mut Filtered) {
    let sender_db = &module.sender_db;
    if sender_db.selected_by_script.get().is_some() && !command.host(module).is_in_script() {
        sender_db.selected_by_script.set(None);
    }
    if command.is(0, "SELECT") {
        let db = parse_number(command.word(1)).and_then(|db| db.try_into().ok());
        sender_db.note_select(&command.host(module), db);
    } else if command.is(0, "MULTI") || command.is(0, "EXEC") {
        sender_db.set(None);
        let client_id = command.client_id().filter(|_| command.is(0, "MULTI"));
        client_id.inspect(|id| drop(sender_db.transactions.borrow_mut().remove(id)));
    } else if command.is(0, "COPY") {
        sender_db.set(None);
        let (host, words) = (command.host(module), command.words());
        if !words
            .iter()
            .skip(3)
            .any(|word| word.eq_ignore_ascii_case(b"DB"))
        {
            return;
        }
        let redirected = [&[COPY_COMMAND.as_bytes()], &words[1..]].concat();
        match module.guard.users.redirection(&host, &words, &redirected) {
            Redirection::DeniedAnyway => {}
            Redirection::MayFail if sender_db.note_copy(&host, words[2]) => {}
            _ => command.replace(0, COPY_COMMAND),
        }
    }
}
