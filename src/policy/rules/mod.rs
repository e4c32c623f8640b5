//! The rules that a policy can have: their syntax, rights, stored form and record. Each file
//! beside this one has the duty that applies one rule. `RETRY` and `MAXPENDING` have none: they
//! are applied by the folder `delivery`.

mod alert;
pub mod delivery;
mod reap;
mod sweep;
mod sweep_pass;
mod trim;

use super::duty::Duty;
use crate::base::args::{ANY, Args, POSITIVE};
use crate::base::error::{Result, refuse};
use crate::base::grammar::{Arg, KeyUse, block, flag, integer, key, text};
use crate::base::value::{Bytes, Value, record};
use crate::host::Host;
use crate::host::access::{Need, Right};
use crate::lease::{Ledger, Pause, Terms};
use crate::recovery::rule::{IDLE, MAX_DELIVERIES, ORPHANS, QUEUE, RATE};
use crate::recovery::{self, DeadLetters};
use crate::stored::{self, Fields, Kind};
use crate::stream::{Group, GroupName};
use crate::work::events;
use crate::work::jobs::Counts;
use alert::AlertDuty;
use reap::ReapDuty;
use sweep::SweepDuty;
use trim::TrimDuty;

/// The arguments of `STREAM.POLICY SET`.
pub const SET_ARGS: &[Arg] = &[
    key("key", KeyUse::ReadWrite),
    text("group"),
    block(
        "dead-letters",
        &[
            QUEUE.after("DLQ"),
            MAX_DELIVERIES,
            IDLE.optional(),
            ORPHANS,
            RATE,
        ],
    )
    .optional(),
    integer("ms").after("REAP").optional(),
    flag("TRIM").optional(),
    integer("pending").after("ALERT").optional(),
    delivery::RETRY,
    integer("n").after("MAXPENDING").optional(),
];

/// What a policy has done on this server since it was loaded or promoted.
#[derive(Default)]
pub struct Activity {
    swept: Counts,
    trimmed: Counts,
    reaped: u64,
    is_alerting: bool,
}

impl Activity {
    /// The totals stay when a policy is replaced. A new alert limit is announced afresh.
    pub fn follow_change(&mut self, old: &Policy, new: &Policy) {
        self.is_alerting &= old.alert == new.alert;
    }
}

/// A policy is for a key name and a group name. It waits while that group is missing, and applies
/// to a new group of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub target: GroupName,
    pub terms: Terms,
    reap_ms: Option<u64>,
    trim: bool,
    alert: Option<u64>,
}

impl Policy {
    pub fn parse(group: Group, args: &Args) -> Result<Self> {
        let policy = Self {
            target: group.into(),
            terms: delivery::parse(args)?,
            reap_ms: args.optional_number("REAP", POSITIVE)?,
            trim: args.has("TRIM"),
            alert: args.optional_number("ALERT", ANY)?,
        };
        if policy.duties().is_empty() && !policy.terms.serve_reads() {
            refuse!(
                "a policy needs at least one of DLQ, REAP, TRIM, ALERT, RETRY and MAXPENDING; \
                 STREAM.POLICY DEL removes one"
            );
        }
        Ok(policy)
    }

    /// Refuses a policy that could not work with the keys as they are now.
    pub fn require_usable(&self, host: &dyn Host) -> Result<()> {
        let group = self.target.on(host);
        delivery::require_support(host, &self.terms)?;
        group.require_exists()?;
        self.terms
            .dead_letters
            .iter()
            .try_for_each(|rule| DeadLetters::new(group, &rule.queue).require_queue())
    }

    /// One duty for each rule that is set. If several are due together, they run in this order.
    pub(super) fn duties(&self) -> Vec<Box<dyn Duty>> {
        // With `RETRY`, an entry is dead-lettered when its lease runs out, and not by a sweep.
        let sweep = self
            .terms
            .dead_letters
            .clone()
            .filter(|_| self.terms.retry.is_none());
        let writing: [Option<Box<dyn Duty>>; 3] = [
            self.reap_ms
                .map(|unseen_ms| Box::new(ReapDuty { unseen_ms }) as _),
            self.trim.then(|| Box::new(TrimDuty::default()) as _),
            sweep.map(|rule| Box::new(SweepDuty::new(rule)) as _),
        ];
        let alert = self.alert.map(|limit| Box::new(AlertDuty { limit }) as _);
        let writing = writing
            .into_iter()
            .flatten()
            .filter(|_| self.terms.pause == Pause::None);
        alert.into_iter().chain(writing).collect()
    }

    pub fn state_key_for(key: &[u8], group: &[u8]) -> Bytes {
        Kind::Policy.key_of_group(key, group)
    }

    pub fn state_key(&self) -> Bytes {
        Self::state_key_for(&self.target.key, &self.target.group)
    }

    /// The rights that its rules need.
    pub fn needs(&self) -> Vec<Need> {
        // Every field is named, so that a new rule cannot be left without its rights.
        let Self {
            target: GroupName { key, .. },
            terms:
                Terms {
                    retry,
                    dead_letters,
                    max_pending: _,
                    pause: _,
                },
            reap_ms,
            trim,
            alert,
        } = self;
        let mut needs = vec![Right::Acknowledge.on(key)];
        needs.extend(
            dead_letters
                .iter()
                .flat_map(|rule| recovery::needs(key, &rule.queue)),
        );
        needs.extend(retry.map(|_| Right::Claim.on(key)));
        needs.extend(reap_ms.map(|_| Right::DeleteConsumer.on(key)));
        needs.extend(trim.then(|| Right::Trim.on(key)));
        needs.extend(alert.map(|_| Right::Publish.on(events::CHANNEL)));
        needs
    }

    pub fn to_fields(&self) -> Fields {
        let mut fields = Fields::default();
        fields.put("key", &self.target.key[..]);
        fields.put("group", &self.target.group[..]);
        self.terms.store(&mut fields);
        fields.put_number("reap", self.reap_ms);
        fields.put_flag("trim", self.trim);
        fields.put_number("alert", self.alert);
        fields
    }

    pub fn from_fields(state_key: &[u8], fields: &Fields) -> Result<Self> {
        let policy = Self {
            // This comes first, because it has the loader for each version.
            terms: Terms::load(fields)?,
            target: fields.group_name()?,
            reap_ms: fields.optional_positive("reap")?,
            trim: fields.flag("trim")?,
            alert: fields.optional_number("alert")?,
        };
        if policy.state_key() != state_key {
            refuse!("its name does not match the stream and group that it holds");
        }
        Ok(policy)
    }

    pub fn load(host: &dyn Host, state_key: &[u8]) -> Result<Option<Self>> {
        stored::read(host, state_key)?
            .map(|fields| Self::from_fields(state_key, &fields))
            .transpose()
    }

    /// The record of `STREAM.POLICY GET`. `activity` is `None` where the policy is not being applied.
    pub(super) fn describe(
        &self,
        activity: Option<&Activity>,
        ledger: Option<&Ledger>,
        held_up: Option<&str>,
    ) -> Value {
        let (letters, retry) = (self.terms.dead_letters.as_ref(), self.terms.retry);
        let backoff = retry.and_then(|retry| retry.backoff);
        let total = |of: fn(&Ledger) -> u64| activity.map(|_| ledger.map_or(0, of));
        let given_up = total(|ledger| ledger.totals.dead_lettered.get()).unwrap_or(0);
        record! {
            "key" => &self.target.key[..],
            "group" => &self.target.group[..],
            "dlq" => letters.map(|letters| &letters.queue[..]),
            "max-deliveries" => letters.map(|letters| letters.max_deliveries),
            "idle-ms" => letters.and_then(|letters| letters.idle_ms),
            "orphans" => letters.map(|letters| letters.orphans),
            "rate" => letters.map(|letters| letters.effective_rate()),
            "reap-ms" => self.reap_ms,
            "trim" => self.trim,
            "alert" => self.alert,
            "dead-lettered" => activity.map(|done| done.swept.affected + given_up),
            "reaped" => activity.map(|done| done.reaped),
            "trimmed" => activity.map(|done| done.trimmed.affected),
            "alerting" => activity.map(|done| done.is_alerting),
            "held-up" => held_up,
            "retry-ms" => retry.map(|retry| retry.lease_ms),
            "backoff-first-ms" => backoff.map(|backoff| backoff.first_ms),
            "backoff-max-ms" => backoff.map(|backoff| backoff.max_ms),
            "max-pending" => self.terms.max_pending,
            "redelivered" => total(|ledger| ledger.totals.redelivered.get()),
            "orphans-dropped" => total(|ledger| ledger.totals.orphans_dropped.get()),
            "paused" => self.terms.pause != Pause::None,
            // No rule sets these three. They hold their places, because the order is fixed.
            "template" => Value::Nil,
            "trim-max-length" => Value::Nil,
            "trim-max-age-ms" => Value::Nil,
            "trim-blocked-by" => activity.and_then(|done| done.trimmed.blocked_by.as_deref()),
            "delivery-paused" => self.terms.pause == Pause::Delivery,
            "backlog-until-ms" => retry.and_then(|retry| retry.backlog_until_ms),
        }
    }
}
