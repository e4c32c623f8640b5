//! The filter's decision: to leave a command alone, redirect it to its stand-in, or refuse it.

use super::request::{Remedy, Request, Target};
use super::rights::{Connection, FilterContext};
use super::suspect::Suspect;
use super::table::{self, sorts_by_pattern};
use super::{Action, Guard, REFUSE_COMMAND, expiry, flush, least_weight_that_counts};
use crate::base::settings::{self, GUARD_REFUSE_MS, GUARD_THRESHOLD, GuardMode};
use crate::base::text::shown;
use crate::catalog::Weight;
use crate::host::ServerFault;
use crate::native::{ReadSyntax, Words};
use crate::stream::cost::{self, BYTES_PER_UNIT, Handling};
use crate::work::lazyfree::EXPIRY_NOTICE;
use foldhash::HashSet;
use std::borrow::Cow;
use std::time::Duration;

/// Until a scan has ended any key may be a dangerous stream, but redirecting every `SET` for minutes
/// would slow the server. So only this many such commands are redirected.
pub const GUESSES_PER_SCAN: u32 = 1000;
/// With less time to live than this, a tick may come too late to pad the stream.
const SHORT_LIFE: Duration = Duration::from_millis(200);

/// What to put in place of a command's first words. Their number stays the same, because growing a
/// script's words corrupts the heap of some servers.
pub struct Rewrite {
    pub name: Cow<'static, str>,
    pub first_argument: Option<String>,
}

impl Rewrite {
    pub fn to(name: &'static str) -> Self {
        Self {
            name: name.into(),
            first_argument: None,
        }
    }
}

impl Guard {
    /// For each target, `None` if the catalog rules it out. A key that is named twice is freed once.
    pub(super) fn weights_that_count<'a>(
        &'a self,
        request: &'a Request,
    ) -> impl Iterator<Item = Option<Weight>> + 'a {
        let mut freed = HashSet::default();
        request.targets.iter().map(move |target| {
            let weight = self.sizes.weight(target.key, target.scope);
            let counts = weight.highest() >= least_weight_that_counts();
            (counts && (!target.is_freed() || freed.insert(target.key))).then_some(weight)
        })
    }

    fn weight(&self, request: &Request) -> Weight {
        match request.command.remedy {
            Remedy::Flush { .. } => flush::weight(self),
            _ => self
                .weights_that_count(request)
                .flatten()
                .fold(Weight::default(), Weight::plus),
        }
    }

    /// Dismisses nearly every `XREADGROUP` that has a `COUNT`, far more cheaply than [`Guard::judge`].
    #[inline]
    pub fn may_be_long_read(&self, read: &ReadSyntax, words: &impl Words) -> bool {
        let count = read.options.count.unwrap_or(u64::MAX);
        let bytes = |place| BYTES_PER_UNIT + self.sizes.bytes_per_entry(words.word(place));
        let each = read.keys.clone().map(bytes).sum::<u64>();
        count.saturating_mul(each) / BYTES_PER_UNIT >= GUARD_THRESHOLD.get()
    }

    fn may_guess(&self, request: &Request) -> bool {
        let is_guess = !request.command.is_always_checked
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

    /// `None` to leave the command as it is.
    pub fn judge(&self, filtering: &dyn FilterContext, words: &[&[u8]]) -> Option<Rewrite> {
        table::requests(words).find_map(|request| {
            let likely = self.suspect(filtering, &request)?;
            let handling =
                (request.targets.first()).map_or(Handling::Free, |it| it.scope.handling());
            let stall_ns = self.costs.ns_of_weight(handling, likely);
            let case = Case {
                suspect: Suspect::new(self, filtering, words, stall_ns),
                request: &request,
                likely,
                stall_ms: cost::to_ms(stall_ns).max(1),
            };
            case.decide()
        })
    }

    /// The weight of a request that needs a decision, or 0 if it only may be dangerous.
    fn suspect(&self, filtering: &dyn FilterContext, request: &Request) -> Option<u64> {
        let (row, weight, threshold) =
            (request.command, self.weight(request), GUARD_THRESHOLD.get());
        let is_likely = weight.likely >= threshold;
        let is_possible = row.remedy.exists() && weight.at_most >= threshold;
        if !(is_likely || is_possible) || !self.may_guess(request) {
            return None;
        }
        let status = filtering.status();
        // On a replica a write is the primary's, and must be applied as it came.
        if status.loading || (status.replica && row.is_write) {
            return None;
        }
        let now_ms = filtering.now_ms();
        if let Some(at_ms) = expiry::asked_for(request, now_ms).filter(|&at_ms| at_ms > now_ms) {
            let life = Duration::from_millis(at_ms - now_ms);
            (self.sizes).measure_within(request.args[0], life.saturating_sub(EXPIRY_NOTICE));
            return (life < SHORT_LIFE).then_some(0);
        }
        Some(if is_likely { weight.likely } else { 0 })
    }
}

struct Case<'a> {
    suspect: Suspect<'a>,
    request: &'a Request<'a>,
    likely: u64,
    stall_ms: u64,
}

impl Case<'_> {
    fn decide(&self) -> Option<Rewrite> {
        let (row, suspect) = (self.request.command, &self.suspect);
        if !suspect.is_well_formed(self.request.targets.iter().map(|target| target.key))
            || self.is_background_flush()
        {
            return None;
        }
        let has_stand_in = row.remedy.exists() && self.may_use_stand_in();
        if self.likely == 0 {
            return has_stand_in
                .then(|| Rewrite::to(row.stand_in))
                .or_else(|| self.as_unlink());
        }
        if !has_stand_in && suspect.is_surely_denied() {
            return None;
        }
        // The catalog may be out of date. Measure again, so that a wrong verdict is not repeated.
        (self.request.targets.iter())
            .for_each(|target| suspect.guard.sizes.measure_soon(target.key));
        if row.remedy.exists() && !has_stand_in {
            let key = self.heaviest().map_or(&[][..], |target| target.key);
            suspect.note_unprotected(key, &suspect.renamed(row.stand_in));
        }
        if let Some(refusal) = self.refusal(has_stand_in) {
            self.report(Action::Refused);
            return Some(refusal);
        }
        if has_stand_in {
            return Some(Rewrite::to(row.stand_in));
        }
        self.report(Action::LetThrough);
        self.as_unlink()
    }

    /// Through a stand-in such a flush would be synchronous.
    fn is_background_flush(&self) -> bool {
        let filtering = self.suspect.filtering;
        matches!(self.request.command.remedy, Remedy::Flush { .. })
            && !filtering.has_fault(ServerFault::FlushesInForeground)
            && !filtering.is_in_script()
            && !self.suspect.is_surely_in_transaction()
    }

    fn may_use_stand_in(&self) -> bool {
        let (row, suspect) = (self.request.command, &self.suspect);
        let users = &suspect.guard.users;
        // A cluster checks all the keys of a transaction before it runs any of it.
        let evades_routing = || {
            row.hides_keys && suspect.filtering.status().cluster && suspect.may_be_in_transaction()
        };
        // The server checks the keys that a `SORT` reads by pattern only as that runs.
        let evades_rights = || {
            row.native == c"SORT"
                && sorts_by_pattern(self.request.args)
                && !suspect.sender_surely(|Connection { user, .. }| users.has_every_right(user))
        };
        suspect.may_run_as(&suspect.renamed(row.stand_in)) && !evades_routing() && !evades_rights()
    }

    /// For a sender that lacks the stand-in. `UNLINK` frees most large streams in the background.
    fn as_unlink(&self) -> Option<Rewrite> {
        let (suspect, unlink) = (&self.suspect, self.suspect.renamed("UNLINK"));
        let is_possible = self.request.command.native == c"DEL"
            && settings::guard_mode().acts()
            && suspect.filtering.key_places(&unlink).is_some()
            && suspect.filtering.knows_resp3()
            && suspect.may_run_as(&unlink);
        is_possible.then(|| Rewrite::to("UNLINK"))
    }

    /// A stand-in refuses by itself, from the key as it is. The filter has to where there is none,
    /// and in a transaction, which only an error at the time of queueing aborts.
    fn refusal(&self, has_stand_in: bool) -> Option<Rewrite> {
        let (row, suspect) = (self.request.command, &self.suspect);
        let filtering = suspect.filtering;
        let why = match settings::guard_mode() {
            GuardMode::Refuse => "the guard is set to refuse",
            GuardMode::Protect
                if self.stall_ms >= GUARD_REFUSE_MS.get()
                    && (!has_stand_in || row.remedy.may_need_to_wait()) =>
            {
                "that is over guard-refuse-ms"
            }
            _ => return None,
        };
        let is_exempt = matches!(row.remedy, Remedy::None { may_be_refused: false })
            // A slot must be able to move, whatever is in it.
            || (row.native == c"MIGRATE" && filtering.status().cluster)
            || filtering.is_in_exec()
            || (has_stand_in && !suspect.is_surely_in_transaction());
        if is_exempt || !self.is_in_senders_database() {
            return None;
        }
        let has_own_error = suspect.words.len() > 1
            && !suspect.may_be_in_transaction()
            && suspect.may_run_as(&suspect.renamed(REFUSE_COMMAND));
        let (title, advice) = (row.title, self.advice());
        Some(match has_own_error {
            true => Rewrite {
                name: REFUSE_COMMAND.into(),
                first_argument: Some(format!(
                    "safestream refused {title}{} ({}): {why}. Use {advice}",
                    self.on_key(),
                    self.size()
                )),
            },
            // The server's error for an unknown command repeats its first words.
            false => Rewrite {
                name: format!(
                    "safestream refused {title} (an estimated stall of {} ms): {why}",
                    self.stall_ms
                )
                .into(),
                first_argument: (suspect.words.len() > 1).then(|| format!("Use {advice}")),
            },
        })
    }

    fn is_in_senders_database(&self) -> bool {
        let sizes = &self.suspect.guard.sizes;
        self.suspect.sender_surely(|connection| {
            match (self.heaviest(), &self.request.command.remedy) {
                (Some(target), _) => {
                    sizes.heaviest_db(target.key) == Some(target.db.unwrap_or(connection.db))
                }
                (
                    None,
                    Remedy::Flush {
                        of_all_databases: false,
                    },
                ) => flush::may_be_heavy(self.suspect.guard, connection.db),
                (None, _) => true,
            }
        })
    }

    fn heaviest(&self) -> Option<&Target<'_>> {
        let likely = |target: &&Target| {
            self.suspect
                .guard
                .sizes
                .weight(target.key, target.scope)
                .likely
        };
        self.request.targets.iter().max_by_key(likely)
    }

    fn on_key(&self) -> String {
        (self.heaviest()).map_or(String::new(), |target| {
            format!(" on key {}", shown(target.key))
        })
    }

    fn size(&self) -> String {
        format!(
            "a weight of about {}, an estimated stall of {} ms",
            self.likely, self.stall_ms
        )
    }

    fn advice(&self) -> String {
        match self.heaviest() {
            Some(target) => self.request.advice(target),
            None => format!("{} ASYNC", self.request.command.title),
        }
    }

    fn report(&self, action: Action) {
        let what = || {
            format!(
                "{}{} from {}: {}. Use {}",
                self.request.command.title,
                self.on_key(),
                self.suspect.describe_sender(),
                self.size(),
                self.advice()
            )
        };
        let line = self.suspect.guard.log.count(action, what);
        line.inspect(|line| self.suspect.filtering.warn(line));
    }
}
