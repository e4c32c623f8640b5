//! One blocked reader, and what happens when it is woken.

use super::{Kind, Readers, Round};
use crate::base::error::{Code, Error, Result};
use crate::base::settings;
use crate::base::value::{Bytes, Value};
use crate::delivery::look::is_gone;
use crate::delivery::read::{Form, NEW_ENTRIES, Read};
use crate::host::access::{self, Right};
use crate::host::{Answer, BlockedRead, Caller, Db, Host, ServerFault, User, Wakeup};
use crate::lease::GroupState;
use crate::lease::recreate;
use crate::native::ReadOptions;
use crate::rules::DeliveryRules;
use crate::stored;
use crate::stream::slot;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

/// What a blocked read with no `COUNT` gets on the servers that do not run it again.
const OLD_DEFAULT_COUNT: u64 = 1000;

pub struct Reader {
    pub number: u64,
    pub form: Form,
    pub consumer: Bytes,
    pub connection: Option<u64>,
    /// Whether entries of any of its streams may have been kept from it.
    pub was_withheld: Cell<bool>,
    pub options: ReadOptions,
    pub user: User,
    pub db: Db,
    /// One for each stream of the read.
    pub group_states: RefCell<Rc<[Rc<GroupState>]>>,
    pub wakeup: OnceCell<Box<dyn Wakeup>>,
    pub readers: Rc<Readers>,
}

impl Reader {
    pub fn group_states(&self) -> Rc<[Rc<GroupState>]> {
        self.group_states.borrow().clone()
    }

    pub(super) fn place(&self) -> (Kind, u64) {
        (Kind::of(self.options), self.number)
    }

    /// Whether it gets nothing for now, because its consumer has a suspect or is to have one.
    pub fn is_withheld(&self) -> bool {
        let withholds = |state: &Rc<GroupState>| {
            let attempts = state.last_attempts.borrow();
            attempts.is_isolated(&self.consumer) || attempts.is_volunteer(&self.consumer)
        };
        self.place().0 == Kind::Plain
            && self.connection.is_some()
            && self.group_states().iter().any(withholds)
    }

    /// A reader stays blocked while the data is reloaded, and its cap must hold afterwards too.
    fn awaits_a_policy(&self, host: &dyn Host) -> bool {
        let is_not_found_yet = |state: &Rc<GroupState>| {
            state.rules().is_none()
                && DeliveryRules::of(state.name.on(host), state.templates())
                    .is_ok_and(|rules| rules.serve_reads())
        };
        !self.readers.group_states.knows_every_policy()
            && self.group_states().iter().any(is_not_found_yet)
    }

    /// Does what the server does with a blocked native read when the stream of `woken` is ready.
    pub fn read_again(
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
        let all = self.group_states();
        let group_states = if is_rerun || self.was_withheld.get() {
            &all[..]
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
        self.readers.find_rules(host, &keys, &woken.name.group);
        if is_rerun {
            // The reader's rights may have changed while it waited.
            let needs: Vec<_> = keys.iter().map(|key| Right::ReadAsGroup.on(key)).collect();
            access::require(host, &self.user, &needs)?;
        } else {
            if recreate(&self.readers.group_states, woken.name.on(host)) {
                self.readers.find_rules(host, &keys, &woken.name.group);
            }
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
        match self.readers.serve(host, caller, &read) {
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
    fn takes_turn(&self, key: &[u8]) -> bool {
        let group_states = self.group_states.borrow();
        let Some(state) = group_states.iter().find(|state| *state.name.key == *key) else {
            return false;
        };
        let is_dry = self.readers.change_round(state, |round| {
            if !(round.last_called + 1..=round.newest).contains(&self.number) {
                *round = Round {
                    newest: self.readers.last_number.get(),
                    ..Round::default()
                };
            }
            round.last_called = self.number;
            round.is_dry
        });
        is_dry != Some(true) || self.place().0 != Kind::Plain
    }

    fn key_is_ready(&self, host: &dyn Host, caller: &dyn Caller, key: &[u8]) -> Result<Answer> {
        let (group_states, is_plain) = (self.group_states(), self.place().0 == Kind::Plain);
        let Some(state) = group_states.iter().find(|state| *state.name.key == *key) else {
            return Ok(Answer::Later);
        };
        let round = (self.readers.change_round(state, |round| *round)).unwrap_or_default();
        // Measuring a pending count can cost a step for each group of the stream. A cap that was full
        // stays so until something tells the group state otherwise.
        let is_still_full = state.limiters().await_settling()
            && !state.serving.has_news.get()
            && host.key_info(key).is_some();
        if is_plain && is_still_full {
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
        self.readers.leave_queues(self);
    }
}
