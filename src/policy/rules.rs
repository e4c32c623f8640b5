//! A policy as the user set it, and its stored form.

use super::EVENTS_CHANNEL;
use crate::base::error::{Result, refuse};
use crate::base::settings;
use crate::base::value::Bytes;
use crate::host::Host;
use crate::host::access::{Need, Right};
use crate::recovery::{self, Rule};
use crate::stored::{self, Fields, Kind};
use crate::stream::GroupName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterRule {
    pub queue: Bytes,
    pub rule: Rule,
    pub rate: Option<u64>,
}

impl DeadLetterRule {
    /// There always is one, so that an outage downstream cannot empty a stream unnoticed.
    pub fn effective_rate(&self) -> u64 {
        self.rate.unwrap_or_else(|| settings::POLICY_DLQ_RATE.get())
    }
}

/// It belongs to the names: it waits while the group is missing, and applies to a new one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub target: GroupName,
    pub dead_letters: Option<DeadLetterRule>,
    pub reap_ms: Option<u64>,
    pub trim: bool,
    pub alert: Option<u64>,
}

impl Policy {
    pub fn state_key_for(key: &[u8], group: &[u8]) -> Bytes {
        Kind::Policy.key(key, &stored::digest([key, group]))
    }

    pub fn state_key(&self) -> Bytes {
        Self::state_key_for(&self.target.key, &self.target.group)
    }

    /// The rights to everything that it will do.
    pub fn needs(&self) -> Vec<Need> {
        let mut needs = vec![Right::Acknowledge.on(&self.target.key)];
        needs.extend(
            self.dead_letters
                .iter()
                .flat_map(|rule| recovery::needs(&self.target.key, &rule.queue)),
        );
        needs.extend(
            self.reap_ms
                .map(|_| Right::DeleteConsumer.on(&self.target.key)),
        );
        needs.extend(self.trim.then(|| Right::Trim.on(&self.target.key)));
        needs.extend(self.alert.map(|_| Right::Publish.on(EVENTS_CHANNEL)));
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

    pub fn from_fields(state_key: &[u8], fields: &Fields) -> Result<Self> {
        let dead_letters = |queue: &[u8]| -> Result<_> {
            Ok(DeadLetterRule {
                queue: queue.to_vec(),
                rule: Rule::restore(fields)?,
                rate: fields.optional_positive("rate")?,
            })
        };
        let policy = Self {
            target: fields.group_name()?,
            dead_letters: fields.optional("dlq").map(dead_letters).transpose()?,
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
        stored::load(host, state_key)?
            .map(|fields| Self::from_fields(state_key, &fields))
            .transpose()
    }
}
