//! Tells each part that learns from commands. A command that is observed may yet fail, or be queued.

use super::{Command, Filter};
use crate::guard::{FilterContext, Sender};
use crate::inspect::logins::Logins;
use crate::native::{Request, TrimSyntax, Words};
use crate::stored::Kind;

impl Filter {
    /// A client's `XADD`.
    #[inline(always)]
    pub(super) fn observe_add(&self, trim: Option<&TrimSyntax>, command: &impl Command) {
        let group_states = &self.group_states;
        self.sizes.observe_add(command);
        if group_states.dirty_streams.is_wanted() {
            group_states.dirty_streams.note_traffic(command.word(1));
        }
        self.observe_length(true, trim, command);
    }

    /// Any other watched command of a client's. True if a tick should follow it.
    #[inline(always)]
    pub(super) fn observe(&self, request: &Request, command: &impl Command) -> bool {
        let (guard, group_states) = (&self.guard, &self.group_states);
        let host = || self.host(command);
        self.sizes.observe(request, command);
        guard.searches.observe(request, command, || host().now_ms());
        match request {
            Request::Restore if Kind::of(command.word(1)) == Some(Kind::Policy) => {
                group_states.expect_a_policy();
                return true;
            }
            Request::Script | Request::EndTransaction if !host().is_in_script() => {
                guard.script_client.set(command.client_id());
                if matches!(request, Request::Script) {
                    self.note_script_start(&host());
                }
            }
            Request::LogIn => {
                Logins::user_named(command)
                    .inspect(|user| guard.users.observe_login(&host(), user));
            }
            Request::Trim(trim) => self.observe_length(false, trim.as_ref(), command),
            Request::Read(read) => {
                let (count, block_ms) = (read.options.count, read.options.block_ms);
                let (group, consumer) = (command.word(read.group), command.word(read.group + 1));
                for key in read.keys.clone() {
                    (self.read_times).note(command.word(key), group, consumer, count, block_ms);
                }
            }
            Request::AutoClaim => {
                let [key, group, consumer] = [1, 2, 3].map(|place| command.word(place));
                self.read_times.note(key, group, consumer, Some(0), None);
            }
            _ => {}
        }
        let may_be_queued = self.sizes.may_have_open_transaction();
        group_states.observe_for_caps(request, command, may_be_queued);
        if group_states.receipts.is_wanted() {
            group_states.receipts.observe(request, command);
        }
        if group_states.is_watching() {
            group_states.observe(request, command, may_be_queued);
        }
        // A read counts only if it runs natively, which `rules.rs` decides.
        if group_states.dirty_streams.is_wanted() && !matches!(request, Request::Read(_)) {
            (group_states.dirty_streams).observe(request, command, may_be_queued);
        }
        matches!(request, Request::Acl | Request::Module)
            && guard.observe_users(&host(), &command.words())
    }

    /// An `XADD` or an `XTRIM`.
    #[inline(always)]
    fn observe_length(&self, adds: bool, trim: Option<&TrimSyntax>, command: &impl Command) {
        let (caps, receipts) = (&self.group_states.caps, &self.group_states.receipts);
        let may_be_queued = || self.sizes.may_have_queued_commands();
        if receipts.is_wanted() {
            let bound = trim.map(|trim| trim.bound);
            receipts.observe_change(command.word(1), adds, bound, may_be_queued());
        }
        match trim {
            Some(trim) => self.observe_bound(trim, command),
            None if adds && caps.has_any() => {
                caps.note_entry(command.word(1), Some(may_be_queued()))
            }
            None => {}
        }
    }

    #[inline(never)]
    fn observe_bound(&self, trim: &TrimSyntax, command: &impl Command) {
        // An `XTRIM` that comes from the primary or the AOF may be the module's own, which takes nothing that is owed.
        let is_replayed = || {
            let host = self.host(command);
            let status = host.status();
            status.replica || status.loading || matches!(host.sender(), Sender::Module)
        };
        if trim.adds || !is_replayed() {
            let key = command.word(1);
            (self.group_states.caps).note_trim(key, trim, || self.sizes.may_hold(key));
        }
    }

    /// A write that the module is about to make. The server keeps those out of the filter.
    pub fn observe_own(&self, name: &[u8], args: &[&[u8]], now_ms: impl Fn() -> u64) {
        let (words, group_states) = (&(name, args), &self.group_states);
        let Some(request) = &Request::parse(words.word(0), words) else {
            return;
        };
        self.sizes.observe(request, words);
        self.guard.searches.observe(request, words, now_ms);
        group_states.observe_own(request, words);
        // A served read that finds nothing is no activity, so it reports its deliveries itself.
        if group_states.dirty_streams.is_wanted() && !matches!(request, Request::Read(_)) {
            group_states.dirty_streams.observe(request, words, false);
        }
    }
}
