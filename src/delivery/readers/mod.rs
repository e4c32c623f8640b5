//! The readers that are blocked. They cost nothing while they wait.
//!
//! The server wakes them for a new entry, in the order in which they came. For anything else, such
//! as a due entry or room under the cap, a tick serves them in that same order, within its slice.

mod reader;

use super::ruled_stream::RulesOf;
use super::serve::serve;
use super::{Form, Read};
use crate::base::error::{Code, Result};
use crate::host::{Answer, Caller, Db, Host, Passing};
use crate::lease::{GroupState, GroupStates, recreate};
use crate::native::ReadOptions;
use crate::stream::Stream;
use foldhash::HashMap;
use reader::Reader;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

/// Readers of one kind get the same from a stream: if the first gets nothing, so would the rest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Plain,
    NoAck,
    Claiming,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Plain, Self::NoAck, Self::Claiming];

    fn of(options: ReadOptions) -> Self {
        match options {
            ReadOptions {
                claim_ms: Some(_), ..
            } => Self::Claiming,
            ReadOptions { no_ack: true, .. } => Self::NoAck,
            _ => Self::Plain,
        }
    }
}

/// One pass of the server over the readers of a key.
#[derive(Clone, Copy, Default)]
struct Round {
    last_called: u64,
    /// A reader that came after this one is called in a later round.
    newest: u64,
    spent: Duration,
    /// Whether a plain reader has got nothing.
    is_dry: bool,
}

/// The readers of one group of one stream.
struct ReaderQueue {
    state: Rc<GroupState>,
    /// That of the readers.
    db: Db,
    readers: BTreeMap<(Kind, u64), Rc<Reader>>,
    round: Round,
}

impl ReaderQueue {
    fn of_kind(&self, kind: Kind) -> impl DoubleEndedIterator<Item = &Rc<Reader>> {
        self.readers
            .range((kind, 0)..=(kind, u64::MAX))
            .map(|(_, reader)| reader)
    }
}

pub struct Readers {
    group_states: Rc<GroupStates>,
    rules_of: Box<RulesOf<'static>>,
    /// By the number of the group state.
    queues: RefCell<HashMap<u64, ReaderQueue>>,
    last_number: Cell<u64>,
    count: Cell<u64>,
}

impl Readers {
    pub fn new(group_states: Rc<GroupStates>, rules_of: Box<RulesOf<'static>>) -> Self {
        Self {
            rules_of,
            group_states,
            queues: RefCell::default(),
            last_number: Cell::default(),
            count: Cell::default(),
        }
    }

    pub fn count(&self) -> u64 {
        self.count.get()
    }

    /// Applies the policies that no command has needed yet. A group can come under one while its reader waits.
    fn find_rules(&self, host: &dyn Host, keys: &[&[u8]], group: &[u8]) {
        if !self.group_states.knows_every_policy() || self.group_states.templates.edition() > 0 {
            keys.iter()
                .for_each(|key| _ = (self.rules_of)(Stream::new(host, key).group(group)));
        }
    }

    /// Makes the missing groups of the read that `RECREATE` declares, and answers whether there were any.
    fn recreate_groups(&self, host: &dyn Host, read: &Read) -> bool {
        let made = read
            .keys
            .iter()
            .filter(|key| recreate(&self.group_states, Stream::new(host, key).group(read.group)));
        let has_made_any = made.count() > 0;
        self.find_rules(host, read.keys, read.group);
        has_made_any
    }

    fn serve(
        &self,
        host: &dyn Host,
        caller: Option<&dyn Caller>,
        read: &Read,
    ) -> Result<Option<Answer>> {
        match serve(host, caller, &self.group_states, read) {
            Err(error) if error.is(Code::NoGroup) && self.recreate_groups(host, read) => {
                serve(host, caller, &self.group_states, read)
            }
            outcome => outcome,
        }
    }

    fn block(
        self: &Rc<Self>,
        host: &dyn Host,
        caller: &dyn Caller,
        read: &Read,
        timeout_ms: u64,
    ) -> Result<Answer> {
        self.last_number.update(|number| number + 1);
        let state_of = |key: &&[u8]| {
            self.group_states
                .find_or_add(Stream::new(host, key).group(read.group))
        };
        let reader = Rc::new(Reader {
            number: self.last_number.get(),
            form: read.form,
            consumer: read.consumer.to_vec(),
            connection: read.connection,
            was_withheld: Cell::new(false),
            options: read.options,
            user: caller.user(),
            db: host.db(),
            group_states: RefCell::new(read.keys.iter().map(state_of).collect()),
            wakeup: OnceCell::new(),
            readers: self.clone(),
        });
        reader.was_withheld.set(reader.is_withheld());
        let wakeup = caller.block_on_keys(read.keys, timeout_ms, reader.clone())?;
        reader.wakeup.get_or_init(|| wakeup);
        self.count.update(|count| count + 1);
        self.join_queues(&reader);
        for state in reader.group_states().iter() {
            // One read does only so much looking, and nothing else wakes a reader with `CLAIM`.
            if read.options.claim_ms.is_some()
                || !state.pending_index.borrow().due.is_empty()
                || !state.last_attempts.borrow().suspects.is_empty()
            {
                state.wake_at(state.now());
            }
        }
        Ok(Answer::Later)
    }

    fn join_queues(&self, reader: &Rc<Reader>) {
        let mut queues = self.queues.borrow_mut();
        for state in reader.group_states().iter() {
            let queue = queues.entry(state.number).or_insert_with(|| ReaderQueue {
                state: state.clone(),
                db: reader.db,
                readers: BTreeMap::new(),
                round: Round::default(),
            });
            queue.readers.insert(reader.place(), reader.clone());
            state.serving.blocked_readers.set(queue.readers.len());
        }
    }

    fn leave_queues(&self, reader: &Reader) {
        let mut queues = self.queues.borrow_mut();
        for state in reader.group_states().iter() {
            if let Some(queue) = queues.get_mut(&state.number) {
                queue.readers.remove(&reader.place());
                state.serving.blocked_readers.set(queue.readers.len());
                if queue.readers.is_empty() {
                    queues.remove(&state.number);
                }
            }
        }
    }

    /// Has every reader read again.
    pub fn call_all(&self) {
        (self.queues.borrow().values()).for_each(|queue| queue.state.call_readers());
    }

    /// After a swap, a flush or a load. A reader stays in its database, and waits for what that holds now.
    pub fn follow_data(&self, host: &dyn Host) {
        // By number, so that a reader of many streams comes once.
        let moved: BTreeMap<u64, Rc<Reader>> = (self.queues.borrow().values())
            .filter(|queue| queue.state.db() != Some(queue.db))
            .flat_map(|queue| queue.readers.values())
            .map(|reader| (reader.number, reader.clone()))
            .collect();
        for reader in moved.values() {
            self.leave_queues(reader);
        }
        for reader in moved.values() {
            host.select(reader.db);
            let before = reader.group_states();
            let now = before
                .iter()
                .map(|state| self.group_states.find_or_add(state.name.on(host)));
            reader.group_states.replace(now.collect());
            self.join_queues(reader);
            reader
                .group_states()
                .iter()
                .for_each(GroupState::call_readers);
        }
    }

    /// The reader of each kind that has waited longest, in the order in which they came. One that is kept
    /// waiting for a suspect stands for no other.
    fn first_of_each_kind(&self, state: &GroupState) -> Vec<Rc<Reader>> {
        let queues = self.queues.borrow();
        let Some(queue) = queues.get(&state.number) else {
            return Vec::new();
        };
        let first = |kind| queue.of_kind(kind).find(|reader| !reader.is_withheld());
        let attempts = state.last_attempts.borrow();
        let plain = (!attempts.suspects.is_empty()).then(|| queue.of_kind(Kind::Plain));
        let volunteer =
            plain.and_then(|mut all| all.find(|reader| attempts.is_volunteer(&reader.consumer)));
        let mut readers: Vec<_> = Kind::ALL
            .into_iter()
            .filter_map(first)
            .chain(volunteer)
            .cloned()
            .collect();
        readers.sort_by_key(|reader| reader.number);
        readers
    }

    pub(super) fn has_plain_reader(&self, state: &GroupState) -> bool {
        self.first_of_each_kind(state)
            .iter()
            .any(|reader| reader.place().0 == Kind::Plain && !reader.is_withheld())
    }

    pub(super) fn has_claiming_reader(&self, state: &GroupState) -> bool {
        self.first_of_each_kind(state)
            .iter()
            .any(|reader| reader.place().0 == Kind::Claiming)
    }

    /// From a tick: answers the first reader for which there is something, and says whether it did.
    pub(super) fn serve_one(&self, host: &dyn Host, state: &Rc<GroupState>) -> bool {
        for reader in self.first_of_each_kind(state) {
            let answer = match reader.read_again(host, None, state).transpose() {
                Some(Ok(Answer::Now(value))) => Ok(value),
                Some(Err(error)) => Err(error),
                _ => continue,
            };
            reader.wakeup.get().inspect(|wakeup| wakeup.answer(answer));
            return true;
        }
        false
    }

    fn change_round<T>(
        &self,
        state: &GroupState,
        change: impl FnOnce(&mut Round) -> T,
    ) -> Option<T> {
        Some(change(
            &mut self.queues.borrow_mut().get_mut(&state.number)?.round,
        ))
    }
}

/// Serves a client's read, or blocks the client if there is nothing and it wants to wait.
pub fn serve_or_block(
    host: &dyn Host,
    caller: &dyn Caller,
    readers: &Rc<Readers>,
    read: &Read,
) -> Result<Answer> {
    readers.find_rules(host, read.keys, read.group);
    match readers.serve(host, Some(caller), read) {
        // Only the native command has the server's own words for it.
        Err(error) if error.is(Code::NoGroup) && read.form == Form::Native => {
            return read.with_native_args(None, |args| {
                caller.pass_on(c"XREADGROUP", args, Passing::new(true))
            });
        }
        outcome => {
            if let Some(answer) = outcome? {
                return Ok(answer);
            }
        }
    }
    match read.options.block_ms.filter(|_| caller.can_wait()) {
        Some(timeout_ms) => readers.block(host, caller, read, timeout_ms),
        None => Ok(read.form.empty_answer().into()),
    }
}
