//! A file for each kind of rule, with its syntax, stored form, record fields and rights.
//!
//! What a rule then does needs the layers above: `RETRY` is carried out by the folder `delivery`, and
//! the others by `policy/maintenance/`.

pub mod alert;
pub mod breaker;
pub mod dead_letters;
pub mod disconnect;
mod limits;
pub mod max_backlog;
pub mod order;
pub mod reap;
pub mod recreate;
pub mod retry;
mod rule;
pub mod trim;

use super::limits::KINDS as LIMITS;
use super::versions::{WITH_DELIVERY, WITH_FLOW};
use super::{Pause, Rules};
use crate::base::args::Args;
use crate::base::error::Result;
use crate::base::value::Value;
use crate::host::access::{Need, Right};
use crate::stored::{Fields, Loader};
use rule::Rule;

/// In the order in which a suggested command has them. A rule may look at those before it.
const KINDS: &[&dyn Rule] = &[
    &retry::RetryKind,
    &dead_letters::DeadLetterKind,
    &limits::LimitKinds,
    &breaker::BreakerKind,
    &disconnect::DisconnectKind,
    &max_backlog::MaxBacklogKind,
    &recreate::RecreateKind,
    &order::OrderKind,
    &reap::ReapKind,
    &trim::TrimKind,
    &alert::AlertKind,
];

impl Rules {
    pub fn parse(args: &Args) -> Result<Self> {
        let mut rules = Self::default();
        KINDS
            .iter()
            .try_for_each(|kind| kind.parse(args, &mut rules))?;
        Ok(rules)
    }

    pub fn store(&self, fields: &mut Fields) {
        KINDS.iter().for_each(|kind| kind.store(self, fields));
        self.delivery.pause.store(fields);
        if self.delivery.pause != Pause::None {
            fields.require_version(WITH_DELIVERY);
        }
    }

    pub fn load(fields: &Fields) -> Result<Self> {
        // Each version has only added fields, so one loader reads them all.
        let loader: Loader<Self> = |fields| {
            let mut rules = Self::default();
            KINDS
                .iter()
                .try_for_each(|kind| kind.load(fields, &mut rules))?;
            if fields.stored_version()? >= WITH_DELIVERY {
                rules.delivery.pause = Pause::load(fields)?;
            }
            Ok(rules)
        };
        let newest = LIMITS
            .iter()
            .map(|kind| kind.version)
            .fold(WITH_FLOW, Ord::max);
        fields.load(&vec![loader; newest.0 as usize])
    }

    pub fn fields(&self) -> impl Iterator<Item = (&'static str, Value)> {
        KINDS.iter().flat_map(|kind| kind.fields(self))
    }

    /// `queues` stand for the dead-letter queue, if there is one.
    pub fn needs(&self, key: &[u8], queues: &[&[u8]]) -> Vec<Need> {
        let own = KINDS.iter().flat_map(|kind| kind.needs(self, key, queues));
        [Right::Acknowledge.on(key)]
            .into_iter()
            .chain(own)
            .collect()
    }

    /// The options that would set these rules, quoted for `redis-cli`.
    pub fn words(&self) -> String {
        self.each_word().join(" ")
    }

    /// The same, with `BACKLOG REPLAY`.
    pub fn words_replaying_backlog(&self) -> String {
        let mut words = self.each_word();
        words.insert(retry::RetryKind.words(self).len(), "BACKLOG REPLAY".into());
        words.join(" ")
    }

    fn each_word(&self) -> Vec<String> {
        KINDS.iter().flat_map(|kind| kind.words(self)).collect()
    }
}
