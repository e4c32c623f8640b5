//! The conditions of `STREAM.SAFEDEL`, checked once when it is given.

use crate::base::error::{Result, refuse};
use crate::base::settings;
use crate::base::text::{count, shown};
use crate::stream::{ConsumerInfo, Group, GroupInfo, Stream, cost};

#[derive(Clone, Copy, Debug, Default)]
pub struct Safeguards {
    pub if_idle_ms: Option<u64>,
    pub force: bool,
}

impl Safeguards {
    /// How many of a stream's groups may be listed.
    pub(super) fn most_groups(self) -> u64 {
        if self.force {
            u64::MAX
        } else {
            settings::MAX_GROUPS.get()
        }
    }

    fn refuse_stall(
        self,
        owner: &str,
        consumers: u64,
        doing: &str,
        estimate_ms: u64,
        way_round: &str,
    ) -> Result<()> {
        if !self.force && consumers > settings::MAX_CONSUMERS.get() {
            refuse!(
                "{owner} has {} consumers, and {doing} them is one step that would stall the \
                 server for about {estimate_ms} ms; add {way_round}FORCE to accept that",
                count(consumers)
            );
        }
        Ok(())
    }

    pub(super) fn allow_freeing(self, info: &GroupInfo) -> Result<()> {
        let (owner, estimate_ms) = (
            format!("group {}", shown(&info.name)),
            cost::free_consumers_ms(info.consumers),
        );
        self.refuse_stall(
            &owner,
            info.consumers,
            "freeing",
            estimate_ms,
            "LAZYFREE to avoid that, or ",
        )
    }

    pub(super) fn allow_listing(self, stream: Stream, groups: &[GroupInfo]) -> Result<()> {
        let consumers = groups.iter().map(|info| info.consumers).sum();
        let owner = match groups.iter().find(|info| info.consumers == consumers) {
            Some(info) => format!("group {}", shown(&info.name)),
            None => format!("stream {}", shown(stream.key)),
        };
        self.refuse_stall(
            &owner,
            consumers,
            "checking",
            cost::list_consumers_ms(consumers),
            "",
        )
    }

    pub(super) fn require_idle(self, group: Group, consumer: &ConsumerInfo) -> Result<()> {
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

    pub(super) fn require_all_idle(self, stream: Stream, groups: &[GroupInfo]) -> Result<()> {
        if self.if_idle_ms.is_none() {
            return Ok(());
        }
        self.allow_listing(stream, groups)?;
        for info in groups.iter().filter(|info| info.consumers > 0) {
            let group = stream.group(&info.name);
            for consumer in group.consumers()? {
                self.require_idle(group, &consumer)?;
            }
        }
        Ok(())
    }
}
