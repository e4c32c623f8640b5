//! The filter's decision: whether to redirect a command to its stand-in.

use super::request::{Remedy, Request, Target};
use super::rights::{self, FilterContext, Redirection};
use super::{Guard, expiry, flush, least_weight_that_counts};
use crate::base::counters::GUARD_WARNED;
use crate::base::settings::{self, GUARD_REFUSE_MS, GUARD_THRESHOLD, GuardMode};
use crate::base::text::shown;
use crate::catalog::{EXPIRY_NOTICE, Scope, Weight};
use foldhash::HashSet;
use std::time::Duration;

/// Until a scan has ended any key may be a dangerous stream, but redirecting every `SET` for minutes
/// would slow the server. So only this many such commands are redirected.
pub const GUESSES_PER_SCAN: u32 = 1000;
/// A later time than this is beyond any hold that begins while the command is queued.
const NEAR_EXPIRY_MS: u64 = 20_000;
/// Roughly how much weight is handled in a millisecond.
const FREED_PER_MS: u64 = 5000;
const COPIED_PER_MS: u64 = 1000;

impl Guard {
    /// For each target, `None` if the catalog rules it out. A key that is named twice is freed once.
    pub(super) fn weights_that_count<'a>(
        &'a self,
        request: &'a Request,
    ) -> impl Iterator<Item = Option<Weight>> + 'a {
        let mut freed = HashSet::default();
        request.targets.iter().map(move |target| {
            let weight = self.sizes.weight(target.key, target.scope);
            let counts = weight.highest() >= least_weight_that_counts()
                && !matches!(target.scope, Scope::Lifetime);
            (counts && (!target.is_freed() || freed.insert(target.key))).then_some(weight)
        })
    }

    pub(super) fn weight(&self, request: &Request) -> Weight {
        match request.command.remedy {
            Remedy::Flush { .. } => flush::weight(self),
            _ => self
                .weights_that_count(request)
                .flatten()
                .fold(Weight::default(), Weight::plus),
        }
    }

    fn may_guess(&self, request: &Request) -> bool {
        let is_guess = !request.command.is_insistent
            && !request.targets.is_empty()
            && !request
                .targets
                .iter()
                .any(|target| self.sizes.knows(target.key));
        !is_guess
            || self
                .guesses_left
                .replace(self.guesses_left.get().saturating_sub(1))
                > 0
    }

    /// Whether the command may meet a held stream. A queued one runs later, when a hold may have begun.
    fn may_meet_hold(&self, filtering: &dyn FilterContext, request: &Request) -> bool {
        let may_be_queued =
            self.sizes.may_have_open_transaction() || self.sizes.may_have_held_commands();
        let is_near = || {
            let now_ms = filtering.now_ms();
            expiry::asked_for(request, now_ms).is_some_and(|at_ms| at_ms < now_ms + NEAR_EXPIRY_MS)
        };
        let may_meet = |target: &Target| {
            self.expiries.holds(target.key)
                || (may_be_queued
                    && self.sizes.knows(target.key)
                    && self.sizes.weight(target.key, Scope::Key).highest() >= GUARD_THRESHOLD.get()
                    && (matches!(target.scope, Scope::Lifetime) || is_near()))
        };
        !request.command.is_insistent && request.targets.iter().any(may_meet)
    }

    /// The stand-in to redirect `words` to, if any.
    pub fn redirect(&self, filtering: &dyn FilterContext, words: &[&[u8]]) -> Option<&'static str> {
        let request = Request::parse(words)?;
        let stand_in = self.choose_stand_in(filtering, words, &request);
        if stand_in.is_none()
            && !self.expiries.is_empty()
            && let Some(at_ms) = expiry::asked_for(&request, filtering.now_ms())
        {
            self.expiries.note_extension(request.args[0], at_ms);
        }
        stand_in
    }

    fn choose_stand_in(
        &self,
        filtering: &dyn FilterContext,
        words: &[&[u8]],
        request: &Request,
    ) -> Option<&'static str> {
        let (row, mut weight, is_held) = (
            request.command,
            self.weight(request),
            self.may_meet_hold(filtering, request),
        );
        if !is_held && (weight.highest() < GUARD_THRESHOLD.get() || !self.may_guess(request)) {
            return None;
        }
        let status = filtering.status();
        // On a replica a write is the primary's, and must be applied as it came.
        if status.loading
            || (status.replica && row.is_write)
            || self.missing_commands.contains(&row.native)
        {
            return None;
        }
        let now_ms = filtering.now_ms();
        if let Some(at_ms) = expiry::asked_for(request, now_ms).filter(|&at_ms| at_ms > now_ms) {
            let wait = Duration::from_millis(at_ms - now_ms).saturating_sub(EXPIRY_NOTICE);
            self.sizes.measure_within(request.args[0], wait);
            if !wait.is_zero() && !is_held {
                return None;
            }
            weight.likely = 0;
        }
        // Redis 6.2 has no options for these.
        if expiry::asked_for(request, now_ms).is_some() && !filtering.has_valid_arity(words) {
            return None;
        }
        // A slot must be able to move, whatever is in it.
        if status.cluster && row.native == c"MIGRATE" {
            self.log_if_likely(filtering, request, weight);
            return None;
        }
        let is_wanted = self.is_redirected(filtering, words, request, weight);
        if is_wanted {
            self.may_have_waiting_stand_in.set(true);
        }
        is_wanted.then_some(row.stand_in)
    }

    fn is_redirected(
        &self,
        filtering: &dyn FilterContext,
        words: &[&[u8]],
        request: &Request,
        weight: Weight,
    ) -> bool {
        let (row, is_likely) = (request.command, weight.likely >= GUARD_THRESHOLD.get());
        if is_likely {
            // The catalog may be out of date. Measure again, so that a command that fails because
            // of this redirect works when it is retried.
            request
                .targets
                .iter()
                .for_each(|target| self.sizes.measure_soon(target.key));
        }
        let per_ms = if request
            .targets
            .iter()
            .all(|target| matches!(target.scope, Scope::Key | Scope::Lifetime))
        {
            FREED_PER_MS
        } else {
            COPIED_PER_MS
        };
        let has_dangerous_key = || {
            self.weights_that_count(request)
                .flatten()
                .any(|weight| weight.likely >= GUARD_THRESHOLD.get())
        };
        let may_fail = (row.is_insistent && has_dangerous_key())
            || weight.likely / per_ms >= GUARD_REFUSE_MS.get();
        let may_misshape = [c"XREAD", c"XINFO"].contains(&row.native) && !filtering.knows_resp3();
        if may_misshape && !(is_likely && may_fail) {
            self.log_if_likely(filtering, request, weight);
            return false;
        }
        match self.users.redirection(filtering, words, row.stand_in) {
            Redirection::Harmless => true,
            Redirection::DeniedAnyway => false,
            Redirection::MayRewordDenial => row.is_insistent || is_likely,
            // The server will deny this command, so it is not redirected. The stand-in would deny
            // it too, but with another error, and too late to abort a transaction.
            _ if is_likely && row.is_write && rights::is_surely_denied(filtering, words) => false,
            Redirection::MayHideDenial
                if row.is_insistent && !self.sizes.may_have_open_transaction() =>
            {
                true
            }
            _ if !is_likely => false,
            Redirection::MayFail if !may_fail || settings::guard_mode() == GuardMode::Warn => {
                self.log_if_likely(filtering, request, weight);
                false
            }
            Redirection::MayFail | Redirection::MayHideDenial => true,
        }
    }

    fn log_if_likely(
        &self,
        filtering: &dyn FilterContext,
        request: &Request,
        Weight { likely, .. }: Weight,
    ) {
        if likely >= GUARD_THRESHOLD.get() {
            let heaviest = request
                .targets
                .iter()
                .max_by_key(|target| self.sizes.weight(target.key, target.scope).likely);
            let key = heaviest.map_or(String::new(), |target| {
                format!(" on key {}", shown(target.key))
            });
            let (title, client) = (request.command.title, filtering.describe_sender());
            let what = format!(
                "let through {title}{key} from {client}: about {likely} pending entries, consumers or KiB"
            );
            self.report(&GUARD_WARNED, &what, |line| filtering.warn(line));
        }
    }
}
