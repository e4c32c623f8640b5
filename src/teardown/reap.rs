//! `STREAM.REAP`: removes the consumers that hold nothing.

use super::rebuild::{Omission, Rebuild, Slicing};
use crate::base::error::{Code, Result, refuse};
use crate::base::settings::MAX_CONSUMERS;
use crate::base::text::{argument, count};
use crate::base::value::Bytes;
use crate::host::access::{Need, Right};
use crate::host::require_commands;
use crate::jobs::fence::is_fence_label;
use crate::jobs::{Flow, JobKind, Method, Task, Turn};
use crate::lease::is_own_consumer;
use crate::stored::Fields;
use crate::stream::{ConsumerInfo, Group, GroupName, cost};
use crate::work::{Effect, Subject};

/// A group's consumers in name order, unless they are too many to list.
pub fn reapable_consumers(group: Group, count: u64) -> Result<Vec<ConsumerInfo>> {
    require_listable(group, count)?;
    group.consumers()
}

fn require_listable(group: Group, consumers: u64) -> Result<()> {
    if consumers > MAX_CONSUMERS.get() {
        refuse!(
            "reaping would have to list {} consumers in one step of about {} ms; raise max-consumers \
             for a while to accept that, or remove all that hold nothing with STREAM.REAP {} {} LAZYFREE",
            count(consumers),
            cost::list_consumers_ms(consumers),
            argument(group.stream.key),
            argument(group.name)
        );
    }
    Ok(())
}

/// Whether a user's consumer holds nothing, and has not been seen for `unseen_ms`.
pub fn is_leaked(consumer: &ConsumerInfo, unseen_ms: u64) -> bool {
    consumer.pending == 0
        && consumer.idle_ms >= unseen_ms
        && !is_fence_label(&consumer.name)
        && !is_own_consumer(&consumer.name)
}

pub struct Reap {
    target: GroupName,
    /// `None` for `LAZYFREE`.
    unseen_ms: Option<u64>,
    /// The last consumer that has been dealt with.
    last: Option<Bytes>,
    rebuild: Rebuild,
}

impl Reap {
    pub const KIND: JobKind = JobKind {
        form: "reap",
        loaders: &[|fields| Ok(Box::new(Self::load_v1(fields)?))],
    };

    pub fn new(target: GroupName, unseen_ms: Option<u64>) -> Self {
        Self {
            target,
            unseen_ms,
            last: None,
            rebuild: Rebuild::default(),
        }
    }

    fn load_v1(fields: &Fields) -> Result<Self> {
        Ok(Self {
            last: fields.optional("last").map(<[u8]>::to_vec),
            ..Self::new(fields.group_name()?, fields.optional_number("idle")?)
        })
    }

    /// Lists and deletes in one tick, so a consumer cannot read in between.
    fn page(&mut self, unseen_ms: u64, turn: &mut Turn) -> Result<Flow> {
        let (group, started) = (self.target.on(turn.host), turn.host.now());
        let mut consumers = reapable_consumers(group, group.require()?.consumers)?;
        consumers.retain(|consumer| Some(&consumer.name) > self.last.as_ref());
        let deadline = turn.deadline.at_least(turn.host.clock().since(started));
        for consumer in consumers {
            let is_leaked = is_leaked(&consumer, unseen_ms);
            turn.counts.advance(1, is_leaked.into());
            if is_leaked && !turn.origin.dry_run {
                group.manage("DELCONSUMER", &[&consumer.name])?;
                if deadline.is_due() {
                    self.last = Some(consumer.name);
                    return Ok(Flow::More);
                }
            }
        }
        Ok(Flow::Done)
    }

    fn rebuild_step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let group = self.target.on(turn.host);
        let outcome = match self.rebuild {
            Rebuild::NotInUse => {
                self.rebuild
                    .start(group, Omission::EmptyConsumers, Slicing::Always, turn)
            }
            _ => self.rebuild.step(group, turn),
        };
        match outcome {
            Ok(()) => Ok(Flow::done_if(self.rebuild.is_done())),
            Err(error) if error.is(Code::TryAgain) => Err(error),
            Err(cause) => refuse!("the stream cannot be rebuilt: {}", cause.message()),
        }
    }
}

impl Task for Reap {
    fn form(&self) -> &'static str {
        Self::KIND.form
    }

    fn subject(&self) -> Subject<'_> {
        (&self.target).into()
    }

    fn effect(&self) -> Effect {
        Effect::Remove
    }

    fn needs(&self) -> Vec<Need> {
        vec![Right::DeleteConsumer.on(&self.target.key)]
    }

    fn options(&self, fields: &mut Fields) {
        fields.put_number("idle", self.unseen_ms);
    }

    fn progress(&self, fields: &mut Fields) {
        fields.put("last", self.last.as_deref());
    }

    fn method(&self) -> Method {
        if self.unseen_ms.is_some() {
            Method::Paced
        } else {
            Method::Rebuild
        }
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let group = self.target.on(turn.host);
        let consumers = group.require()?.consumers;
        require_commands(turn.host, &[c"XGROUP"])?;
        turn.counts.total = Some(consumers);
        if self.unseen_ms.is_some() {
            require_listable(group, consumers)?;
        } else {
            self.rebuild_step(turn)?;
        }
        Ok(true)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        match self.unseen_ms {
            Some(unseen_ms) => self.page(unseen_ms, turn),
            None => self.rebuild_step(turn),
        }
    }
}
