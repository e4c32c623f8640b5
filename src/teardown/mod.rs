//! Removing things without a stall: keys, groups, consumers, pending entries and old entries.

mod consumer;
mod drain;
mod fence;
mod group;
mod key;
pub mod lazyfree;
mod purge;
mod trim;

pub use consumer::DeleteConsumer;
pub use fence::{is_fenced, true_position};
pub use group::DeleteGroup;
pub use key::DeleteKey;
pub use purge::Purge;
pub use trim::{Trim, Trimmer};

use crate::error::{Result, refuse};
use crate::settings;
use crate::stream::{ConsumerInfo, Group, GroupInfo, cost};
use crate::text::{count, shown};

/// Up to this many pending entries and consumers are freed by the native command, well within
/// a slice.
const FREED_AT_ONCE: u64 = 256;

/// The conditions of `STREAM.SAFEDEL`, checked once when it is given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Safeguards {
    pub if_idle_ms: Option<u64>,
    pub force: bool,
}

impl Safeguards {
    fn allows(self, info: &GroupInfo) -> bool {
        self.force || info.consumers <= settings::MAX_CONSUMERS.get()
    }

    fn refuse_stall(self, info: &GroupInfo, doing: &str, estimate_ms: u64) -> Result<()> {
        if !self.allows(info) {
            refuse!(
                "group {} has {} consumers, and {doing} them is one step that would stall the \
                 server for about {estimate_ms} ms; add FORCE to accept that",
                shown(&info.name),
                count(info.consumers)
            );
        }
        Ok(())
    }

    fn allow_listing(self, info: &GroupInfo) -> Result<()> {
        self.refuse_stall(info, "checking", cost::list_consumers_ms(info.consumers))
    }

    fn require_idle(self, group: Group, consumer: &ConsumerInfo) -> Result<()> {
        match self.if_idle_ms {
            Some(required) if consumer.idle_ms < required => refuse!(
                "consumer {} of group {} was seen {} ms ago, within IFIDLE {required}; stop it \
                 first",
                shown(&consumer.name),
                shown(group.name),
                consumer.idle_ms
            ),
            _ => Ok(()),
        }
    }

    fn require_all_idle(self, group: Group, info: &GroupInfo) -> Result<()> {
        if self.if_idle_ms.is_none() {
            return Ok(());
        }
        self.allow_listing(info)?;
        group
            .consumers()?
            .iter()
            .try_for_each(|consumer| self.require_idle(group, consumer))
    }
}
