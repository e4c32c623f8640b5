//! `--if-idle` and `--force`.

use safestream_common::cost::{MOST_CONSUMERS, list_consumers_ms};
use safestream_common::fence::is_fence_label;
use safestream_common::id::Id;
use safestream_common::records::{ConsumerInfo, GroupInfo};
use safestream_common::text::shown;

use crate::bytes::Bytes;
use crate::connect::{Node, Problem};
use crate::native::reads::Stream;
use crate::units::{age, count};

#[derive(Clone, Copy)]
pub struct Safeguards {
    pub if_idle_ms: Option<u64>,
    pub is_forced: bool,
    /// Nothing is dropped, so a reader that is overlooked loses nothing.
    pub hands_over: bool,
}

impl Safeguards {
    /// The server lists or frees a group's consumers only all at once.
    pub(super) fn allow_all_consumers(self, node: &Node, group: &GroupInfo) -> Result<(), Problem> {
        // A fence's label may be the one consumer over the limit.
        if self.is_forced || group.consumers <= MOST_CONSUMERS + 1 {
            return Ok(());
        }
        let cause = format!(
            "group {} has {} consumers, and this takes them all in one step, which would stall the server for up to about {} ms; add --force to accept that",
            shown(&group.name),
            count(group.consumers),
            list_consumers_ms(group.consumers)
        );
        Err(Problem::new(&node.address, cause))
    }

    pub(super) fn consumers(
        self,
        node: &mut Node,
        stream: &Stream,
        group: &GroupInfo,
    ) -> Result<Vec<ConsumerInfo>, Problem> {
        self.allow_all_consumers(node, group)?;
        let mut consumers = stream.consumers(node, group)?;
        consumers.retain(|consumer| !is_fence_label(&consumer.name));
        Ok(consumers)
    }

    /// Of the whole group, or of `only` that consumer.
    pub(super) fn require_idle(
        self,
        node: &mut Node,
        stream: &Stream,
        group: &GroupInfo,
        only: Option<&Bytes>,
    ) -> Result<(), Problem> {
        let Some(required_ms) = self.if_idle_ms else {
            return Ok(());
        };
        let (name, mut consumers) = (shown(&group.name), self.consumers(node, stream, group)?);
        consumers.retain(|consumer| only.is_none_or(|only| only.0 == consumer.name));
        if let Some(seen) = consumers
            .iter()
            .find(|consumer| consumer.idle_ms < required_ms)
        {
            let cause = format!(
                "consumer {} of group {name} was seen {} ago, within --if-idle; stop it first",
                shown(&seen.name),
                age(seen.idle_ms)
            );
            return Err(Problem::new(&node.address, cause));
        }
        // A reader that is blocked, or that polls an older server, leaves no trace. But it would have
        // taken an entry that has waited for that long.
        let Some(next) = group.position.next().filter(|_| !self.hands_over) else {
            return Ok(());
        };
        let waiting = stream.first_in(node, next..=Id::MAX)?;
        let now_ms = node.now_ms()?;
        let waited_ms =
            (waiting.filter(|&id| id >= Id::FIRST_FROM_A_CLOCK)).map(|id| id.age_ms(now_ms));
        let way_on = match waited_ms {
            Some(ms) if ms >= required_ms => return Ok(()),
            Some(ms) => format!("that will be known in {}", age(required_ms - ms)),
            None => "make sure of that yourself, and leave --if-idle out".into(),
        };
        let cause = format!(
            "without the module, only a message that has waited for as long shows that nobody reads group {name}; {way_on}"
        );
        Err(Problem::new(&node.address, cause))
    }
}
