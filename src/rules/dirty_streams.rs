//! The streams with rules that commands have named lately. Background work goes to these, so that
//! it follows activity and not the number of streams.
//!
//! The filter calls in at any moment, so no borrow is held across a call to the server.

use super::Templates;
use crate::base::clock::Clock;
use crate::base::due_queue::DueQueue;
use crate::base::value::Bytes;
use crate::catalog::{NameHash, PolicyId};
use crate::native::{Change, Request, Words};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A stream is looked at this long after a command, so at most this often however busy it is.
const AFTER_TRAFFIC: Duration = Duration::from_secs(1);
/// While more streams than this wait, it is twice as long.
const FEW_WAITING: usize = 32;
/// The wait after a command that can bring a group, or use up an entry's attempts.
const AFTER_CHANGE: Duration = Duration::from_millis(400);
/// Any client can send names, so there must be a limit. Past it, every stream is looked at.
const MOST_WAITING_BYTES: usize = 8 << 20;
const BYTES_BESIDE_NAME: usize = 128;
/// The most changes that are noted again at each `EXEC`, and for how long. A round finds the rest.
const MOST_QUEUED: usize = 32;
const QUEUED_KEPT: Duration = Duration::from_secs(2);

pub struct DirtyStreams {
    clock: &'static dyn Clock,
    templates: Rc<Templates>,
    /// The policies that are being run, by the name of their stream.
    running: RefCell<BTreeSet<(NameHash, PolicyId)>>,
    /// Whether they are too many to review each of them every second.
    has_many_policies: Cell<bool>,
    waiting: RefCell<Waiting>,
}

#[derive(Default)]
struct Waiting {
    keys: DueQueue<NameHash, Bytes>,
    bytes: usize,
    has_overflowed: bool,
    /// The filter sees a command when it is queued, which can be long before it runs.
    queued: Vec<(Bytes, Instant)>,
}

impl Waiting {
    fn add(&mut self, name: NameHash, key: &[u8], due: Instant) {
        if self.keys.due_of(&name).is_none() {
            if self.bytes + key.len() > MOST_WAITING_BYTES {
                return self.has_overflowed = true;
            }
            self.bytes += key.len() + BYTES_BESIDE_NAME;
        }
        self.keys.bring_forward(name, due, || key.to_vec());
    }
}

impl DirtyStreams {
    pub fn new(clock: &'static dyn Clock, templates: Rc<Templates>) -> Self {
        Self {
            clock,
            templates,
            running: RefCell::default(),
            has_many_policies: Cell::default(),
            waiting: RefCell::default(),
        }
    }

    /// Whether the filter has to report commands.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.templates.count() > 0 || self.has_many_policies.get()
    }

    pub fn set_has_many_policies(&self, has_many: bool) {
        self.has_many_policies.set(has_many);
    }

    pub fn follow(&self, key: &[u8], id: PolicyId) {
        self.running.borrow_mut().insert((NameHash::of(key), id));
    }

    pub fn unfollow(&self, key: &[u8], id: PolicyId) {
        self.running.borrow_mut().remove(&(NameHash::of(key), id));
    }

    /// In every database.
    pub fn policies_of(&self, key: &[u8]) -> Vec<PolicyId> {
        let (name, running) = (NameHash::of(key), self.running.borrow());
        let later = running.range((name, PolicyId::default())..);
        later
            .take_while(|found| found.0 == name)
            .map(|found| found.1)
            .collect()
    }

    pub fn first_policy_of(&self, key: &[u8]) -> Option<PolicyId> {
        let (name, running) = (NameHash::of(key), self.running.borrow());
        let &(found, id) = running.range((name, PolicyId::default())..).next()?;
        (found == name).then_some(id)
    }

    /// A command that may be about to run. `may_be_queued` while any transaction is open.
    #[inline(never)]
    pub fn observe(&self, request: &Request, words: &impl Words, may_be_queued: bool) {
        if matches!(request, Request::EndTransaction) {
            return self.note_queued(may_be_queued);
        }
        request.changes(words, |key, change| match change {
            Change::Added { .. } | Change::Acknowledged { .. } | Change::Read { .. } => {
                self.note_traffic(key)
            }
            _ if matches!(request, Request::Read(_)) => self.note_traffic(key),
            _ if self.has_rules(key) => {
                let mut waiting = self.waiting.borrow_mut();
                waiting.add(NameHash::of(key), key, self.clock.now() + AFTER_CHANGE);
                if may_be_queued && waiting.queued.len() < MOST_QUEUED {
                    waiting.queued.push((key.to_vec(), self.clock.now()));
                }
            }
            _ => {}
        });
    }

    fn note_queued(&self, may_still_be_queued: bool) {
        let mut waiting = self.waiting.borrow_mut();
        if waiting.queued.is_empty() {
            return;
        }
        let (mut queued, now) = (std::mem::take(&mut waiting.queued), self.clock.now());
        for (key, _) in &queued {
            waiting.add(NameHash::of(key), key, now + AFTER_CHANGE);
        }
        queued.retain(|(_, at)| may_still_be_queued && now - *at < QUEUED_KEPT);
        waiting.queued = queued;
    }

    pub fn note_traffic(&self, key: &[u8]) {
        let (name, mut waiting) = (NameHash::of(key), self.waiting.borrow_mut());
        if waiting.keys.due_of(&name).is_none() && self.has_rules(key) {
            let wait = if waiting.keys.count() > FEW_WAITING {
                AFTER_TRAFFIC * 2
            } else {
                AFTER_TRAFFIC
            };
            waiting.add(name, key, self.clock.now() + wait);
        }
    }

    fn has_rules(&self, key: &[u8]) -> bool {
        self.templates.may_match_key(key) || self.first_policy_of(key).is_some()
    }

    pub fn due(&self) -> Option<Instant> {
        self.waiting.borrow().keys.first_due()
    }

    pub fn take_due(&self) -> Option<Bytes> {
        let mut waiting = self.waiting.borrow_mut();
        let (_, key) = waiting.keys.take_due(self.clock.now())?;
        waiting.bytes -= key.len() + BYTES_BESIDE_NAME;
        Some(key)
    }

    pub fn take_has_overflowed(&self) -> bool {
        std::mem::take(&mut self.waiting.borrow_mut().has_overflowed)
    }
}
