//! The readers that are blocked. They cost nothing while they wait.
//!
//! The server wakes them for a new entry, in the order in which they came. For anything else, such
//! as a due entry or room under the cap, a tick serves them in that same order, within its slice.

use super::look::is_gone;
use super::read::NEW_ENTRIES;
use super::serve::serve;
use super::{Form, Read};
use crate::base::error::{Code, Error, Result};
use crate::base::settings;
use crate::base::value::{Bytes, Value};
use crate::host::access::{self, Right};
use crate::host::{Answer, BlockedRead, Caller, Host, ServerFault, User, Wakeup};
use crate::lease::{GroupState, GroupStates, ReadOptions};
use crate::rules::DeliveryRules;
use crate::stored;
use crate::stream::{Stream, slot};
use foldhash::HashMap;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

/// What a blocked read with no `COUNT` gets on the servers that do not run it again.
const OLD_DEFAULT_COUNT: u64 = 1000;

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
#[derive(Default)]
struct ReaderQueue {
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
    /// By the number of the group state.
    queues: RefCell<HashMap<u64, ReaderQueue>>,
    last_number: Cell<u64>,
    count: Cell<u64>,
}

impl Readers {
    pub fn new(group_states: Rc<GroupStates>) -> Self {
        Self {
            group_states,
            queues: RefCell::default(),
            last_number: Cell::default(),
            count: Cell::default(),
        }
    }

    pub fn count(&self) -> u64 {
        self.count.get()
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
            group_states: read.keys.iter().map(state_of).collect(),
            wakeup: OnceCell::new(),
            readers: self.clone(),
        });
        reader.was_withheld.set(reader.is_withheld());
        let wakeup = caller.block_on_keys(read.keys, timeout_ms, reader.clone())?;
        reader.wakeup.get_or_init(|| wakeup);
        self.count.update(|count| count + 1);
        for state in &reader.group_states {
            let mut queues = self.queues.borrow_mut();
            let queue = queues.entry(state.number).or_default();
            queue.readers.insert(reader.place(), reader.clone());
            state.serving.blocked_readers.set(queue.readers.len());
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
    if let Some(answer) = serve(host, Some(caller), &readers.group_states, read)? {
        return Ok(answer);
    }
    match read.options.block_ms.filter(|_| caller.can_wait()) {
        Some(timeout_ms) => readers.block(host, caller, read, timeout_ms),
        None => Ok(read.form.empty_answer().into()),
    }
}

struct Reader {
    number: u64,
    form: Form,
    consumer: Bytes,
    connection: Option<u64>,
    /// Whether entries of any of its streams may have been kept from it.
    was_withheld: Cell<bool>,
    options: ReadOptions,
    user: User,
    /// One for each stream of the read.
    group_states: Vec<Rc<GroupState>>,
    wakeup: OnceCell<Box<dyn Wakeup>>,
    readers: Rc<Readers>,
}

impl Reader {
    fn place(&self) -> (Kind, u64) {
        (Kind::of(self.options), self.number)
    }

    /// Whether it gets nothing for now, because its consumer has a suspect or is to have one.
    fn is_withheld(&self) -> bool {
        let withholds = |state: &Rc<GroupState>| {
            let attempts = state.last_attempts.borrow();
            attempts.is_isolated(&self.consumer) || attempts.is_volunteer(&self.consumer)
        };
        self.place().0 == Kind::Plain
            && self.connection.is_some()
            && self.group_states.iter().any(withholds)
    }

    /// A reader stays blocked while the data is reloaded, and its cap must hold afterwards too.
    fn awaits_a_policy(&self, host: &dyn Host) -> bool {
        let is_not_found_yet = |state: &Rc<GroupState>| {
            state.rules().is_none()
                && DeliveryRules::of(state.name.on(host)).is_ok_and(|rules| rules.serve_reads())
        };
        !self.readers.group_states.knows_every_policy()
            && self.group_states.iter().any(is_not_found_yet)
    }

    /// Does what the server does with a blocked native read when the stream of `woken` is ready.
    fn read_again(
        &self,
        host: &dyn Host,
        caller: Option<&dyn Caller>,
        woken: &Rc<GroupState>,
    ) -> Result<Option<Answer>> {
        if self.awaits_a_policy(host) {
            return Ok(None);
        }
        let (is_rerun, mut options) = (
            !host.has_fault(ServerFault::BlockedReadsAreNotRerun),
            self.options,
        );
        self.was_withheld.update(|was| was || self.is_withheld());
        let group_states = if is_rerun || self.was_withheld.get() {
            &self.group_states[..]
        } else {
            std::slice::from_ref(woken)
        };
        let keys: Vec<_> = group_states
            .iter()
            .map(|state| &state.name.key[..])
            .collect();
        // A key whose whole slot has moved looks deleted. The server redirects such a reader by itself.
        let has_left =
            |key: &&[u8]| host.key_info(key).is_none() && stored::exists(host, key).is_err();
        if host.status().cluster && keys.iter().any(has_left) && redirection(host, &keys).is_none()
        {
            return Ok(None);
        }
        if is_rerun {
            // The reader's rights may have changed while it waited.
            let needs: Vec<_> = keys.iter().map(|key| Right::ReadAsGroup.on(key)).collect();
            access::require(host, &self.user, &needs)?;
        } else {
            require_target_as_old_servers_do(host, woken)?;
            if !woken.has_retry_rule() || options.no_ack {
                options.count.get_or_insert(OLD_DEFAULT_COUNT);
            }
        }
        let read = Read {
            form: self.form,
            group: &woken.name.group,
            consumer: &self.consumer,
            connection: self.connection,
            options,
            takes_all: false,
            keys: &keys,
            ids: &vec![NEW_ENTRIES; keys.len()],
        };
        match serve(host, caller, &self.readers.group_states, &read) {
            // Once the slot has moved, or if the cluster is down, the server answers the reader.
            Err(error) if error.is(Code::TryAgain) => {
                redirection(host, &keys).map_or(Ok(None), Err)
            }
            // Only the native command has the server's own words for it.
            Err(error) if is_gone(&error) && self.form == Form::Native => Err(read
                .with_native_args(None, |args| host.write(c"XREADGROUP", args).err())
                .unwrap_or(error)),
            outcome => outcome,
        }
    }
}

fn require_target_as_old_servers_do(host: &dyn Host, state: &GroupState) -> Result<()> {
    let group = state.name.on(host);
    if !matches!(group.stream.find(), Ok(Some(_))) {
        return Err(Code::Unblocked.with("the stream key no longer exists"));
    }
    match group.require_exists() {
        Err(error) if error.is(Code::NoGroup) => {
            Err(Code::NoGroup
                .with("the consumer group this client was blocked on no longer exists"))
        }
        _ => Ok(()),
    }
}

/// What the server tells a reader whose streams a slot migration has begun to take away.
fn redirection(host: &dyn Host, keys: &[&[u8]]) -> Option<Error> {
    let missing = keys
        .iter()
        .filter(|key| host.key_info(key).is_none())
        .count();
    let ask = slot::redirection(host, keys[0]).filter(|_| missing > 0)?;
    Some(match missing == keys.len() {
        true => ask,
        false => Code::TryAgain.with("Multiple keys request during rehashing of slot"),
    })
}

impl BlockedRead for Reader {
    fn key_is_ready(&self, host: &dyn Host, caller: &dyn Caller, key: &[u8]) -> Result<Answer> {
        let Some(state) = self
            .group_states
            .iter()
            .find(|state| *state.name.key == *key)
        else {
            return Ok(Answer::Later);
        };
        let (newest, is_plain) = (
            self.readers.last_number.get(),
            self.place().0 == Kind::Plain,
        );
        let round = self.readers.change_round(state, |round| {
            if !(round.last_called + 1..=round.newest).contains(&self.number) {
                *round = Round {
                    newest,
                    ..Round::default()
                };
            }
            round.last_called = self.number;
            *round
        });
        let round = round.unwrap_or_default();
        // Measuring a pending count can cost a step for each group of the stream. A cap that was full
        // stays so until something tells the group state otherwise.
        let is_still_full = state.limiters().await_settling()
            && !state.serving.has_news.get()
            && host.key_info(key).is_some();
        if is_plain && (round.is_dry || is_still_full) {
            return Ok(Answer::Later);
        }
        // A write during a pause would abort the server. And with much to hand out, serving
        // thousands of readers in one go would stall it.
        if round.spent > settings::slice() * 2 || host.status().paused {
            state.call_readers();
            return Ok(Answer::Later);
        }
        let started = host.now();
        let answer = self.read_again(host, Some(caller), state);
        self.readers.change_round(state, |round| {
            round.spent += host.clock().since(started);
            round.is_dry |= is_plain && matches!(answer, Ok(None)) && !self.is_withheld();
        });
        Ok(answer?.unwrap_or(Answer::Later))
    }

    fn empty_answer(&self) -> Value {
        self.form.empty_answer()
    }

    fn has_left(&self) {
        self.readers.count.update(|count| count.saturating_sub(1));
        let mut queues = self.readers.queues.borrow_mut();
        for state in &self.group_states {
            if let Some(queue) = queues.get_mut(&state.number) {
                queue.readers.remove(&self.place());
                state.serving.blocked_readers.set(queue.readers.len());
                if queue.readers.is_empty() {
                    queues.remove(&state.number);
                }
            }
        }
    }
}
