//! The rules that a policy can have: their syntax, rights, stored form and record. Each file
//! beside this one has the duty that applies one rule.

mod alert;
mod reap;
mod sweep;
mod sweep_pass;
mod trim;

use super::EVENTS_CHANNEL;
use super::duty::Duty;
use crate::base::args::{ANY, Args, POSITIVE};
use crate::base::error::{Result, refuse};
use crate::base::grammar::{Arg, KeyUse, block, flag, integer, key, text};
use crate::base::value::{Bytes, Value, record};
use crate::host::Host;
use crate::host::access::{Need, Right};
use crate::recovery::rule::{IDLE, MAX_DELIVERIES, ORPHANS, QUEUE, RATE};
use crate::recovery::{self, DeadLetters, Rule};
use crate::stored::{self, Fields, Kind, Loader};
use crate::stream::{Group, GroupName};
use crate::work::jobs::Counts;
use alert::AlertDuty;
use reap::ReapDuty;
use sweep::{DeadLetterRule, SweepDuty};
use trim::TrimDuty;

/// The arguments of `STREAM.POLICY SET`.
pub const SET_ARGS: &[Arg] = &[
    key("key", KeyUse::ReadWrite),
    text("group"),
    block(
        "dead-letters",
        &[QUEUE.after("DLQ"), MAX_DELIVERIES, IDLE, ORPHANS, RATE],
    )
    .optional(),
    integer("ms").after("REAP").optional(),
    flag("TRIM").optional(),
    integer("pending").after("ALERT").optional(),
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
    dead_letters: Option<DeadLetterRule>,
    reap_ms: Option<u64>,
    trim: bool,
    alert: Option<u64>,
}

impl Policy {
    /// One for each version of the stored form, from 1 on.
    const LOADERS: &[Loader<Self>] = &[Self::load_v1];

    pub fn parse(group: Group, args: &Args) -> Result<Self> {
        let dead_letters = |queue: &[u8]| -> Result<_> {
            Ok(DeadLetterRule {
                queue: queue.to_vec(),
                rule: Rule::parse(args)?,
                rate: args.optional_number("RATE", POSITIVE)?,
            })
        };
        let policy = Self {
            target: group.into(),
            dead_letters: args.optional("DLQ").map(dead_letters).transpose()?,
            reap_ms: args.optional_number("REAP", POSITIVE)?,
            trim: args.has("TRIM"),
            alert: args.optional_number("ALERT", ANY)?,
        };
        if policy.duties().is_empty() {
            refuse!(
                "a policy needs at least one of DLQ, REAP, TRIM and ALERT; STREAM.POLICY DEL \
                 removes one"
            );
        }
        Ok(policy)
    }

    /// Refuses a policy that could not work with the keys as they are now.
    pub fn require_usable(&self, host: &dyn Host) -> Result<()> {
        let group = self.target.on(host);
        group.require_exists()?;
        self.dead_letters
            .iter()
            .try_for_each(|rule| DeadLetters::new(group, &rule.queue).require_queue())
    }

    /// One duty for each rule that is set. If several are due together, they run in this order.
    pub(super) fn duties(&self) -> Vec<Box<dyn Duty>> {
        let duties: [Option<Box<dyn Duty>>; 4] = [
            self.alert.map(|limit| Box::new(AlertDuty { limit }) as _),
            self.reap_ms
                .map(|unseen_ms| Box::new(ReapDuty { unseen_ms }) as _),
            self.trim.then(|| Box::new(TrimDuty::default()) as _),
            self.dead_letters
                .clone()
                .map(|rule| Box::new(SweepDuty::new(rule)) as _),
        ];
        duties.into_iter().flatten().collect()
    }

    pub fn state_key_for(key: &[u8], group: &[u8]) -> Bytes {
        Kind::Policy.key(key, &stored::digest([key, group]))
    }

    pub fn state_key(&self) -> Bytes {
        Self::state_key_for(&self.target.key, &self.target.group)
    }

    /// The rights that its rules need.
    pub fn needs(&self) -> Vec<Need> {
        // Every field is named, so that a new rule cannot be left without its rights.
        let Self {
            target: GroupName { key, .. },
            dead_letters,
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
        needs.extend(reap_ms.map(|_| Right::DeleteConsumer.on(key)));
        needs.extend(trim.then(|| Right::Trim.on(key)));
        needs.extend(alert.map(|_| Right::Publish.on(EVENTS_CHANNEL)));
        needs
    }

    pub fn to_fields(&self) -> Fields {
        let mut fields = Fields::default();
        fields.put("key", &self.target.key[..]);
        fields.put("group", &self.target.group[..]);
        if let Some(DeadLetterRule { queue, rule, rate }) = &self.dead_letters {
            fields.put("dlq", &queue[..]);
            rule.store(&mut fields);
            fields.put_number("rate", *rate);
        }
        fields.put_number("reap", self.reap_ms);
        fields.put_flag("trim", self.trim);
        fields.put_number("alert", self.alert);
        fields
    }

    fn load_v1(fields: &Fields) -> Result<Self> {
        let dead_letters = |queue: &[u8]| -> Result<_> {
            Ok(DeadLetterRule {
                queue: queue.to_vec(),
                rule: Rule::restore(fields)?,
                rate: fields.optional_positive("rate")?,
            })
        };
        Ok(Self {
            target: fields.group_name()?,
            dead_letters: fields.optional("dlq").map(dead_letters).transpose()?,
            reap_ms: fields.optional_positive("reap")?,
            trim: fields.flag("trim")?,
            alert: fields.optional_number("alert")?,
        })
    }

    pub fn from_fields(state_key: &[u8], fields: &Fields) -> Result<Self> {
        let policy = fields.load(Self::LOADERS)?;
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
    pub(super) fn describe(&self, activity: Option<&Activity>, held_up: Option<&str>) -> Value {
        let letters = self.dead_letters.as_ref();
        record! {
            "key" => &self.target.key[..],
            "group" => &self.target.group[..],
            "dlq" => letters.map(|letters| &letters.queue[..]),
            "max-deliveries" => letters.map(|letters| letters.rule.max_deliveries),
            "idle-ms" => letters.map(|letters| letters.rule.idle_ms),
            "orphans" => letters.map(|letters| letters.rule.orphans),
            "rate" => letters.map(|letters| letters.effective_rate()),
            "reap-ms" => self.reap_ms,
            "trim" => self.trim,
            "alert" => self.alert,
            "dead-lettered" => activity.map(|done| done.swept.affected),
            "reaped" => activity.map(|done| done.reaped),
            "trimmed" => activity.map(|done| done.trimmed.affected),
            "alerting" => activity.map(|done| done.is_alerting),
            "held-up" => held_up,
        }
    }
}
