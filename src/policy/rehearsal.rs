//! `STREAM.TEMPLATE SET … DRYRUN`: what the template would cover, and what it would do at once.

use super::own_policies::OwnPolicies;
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::value::{Bytes, Value, record};
use crate::catalog::{KeyScan, NameHash};
use crate::host::{Host, KeyType};
use crate::jobs::Counts;
use crate::lease::{Classifier, EntryState};
use crate::recovery::{DeadLetters, Rule};
use crate::rules::{DeadLetterRule, Pause, Policy, Retention, Stored, Template, TemplateSet};
use crate::stream::{Group, GroupInfo, Groups, Row, Stream, Walk};
use crate::teardown::{Trimmer, is_leaked, reapable_consumers};
use crate::work::Query;
use std::collections::BTreeSet;
use std::rc::Rc;

const EXAMPLES: usize = 10;

#[derive(Default)]
struct Figures {
    streams: u64,
    groups: u64,
    streams_without_groups: u64,
    own_policies: u64,
    other_templates: u64,
    queues: u64,
    not_examined: u64,
    unusable_queues: u64,
    pending: u64,
    redelivered: u64,
    skipped: u64,
    dead_lettered: u64,
    reaped: u64,
    trimmed: Counts,
    examples: Vec<Value>,
}

/// What is left to do for one stream.
struct Current {
    key: Bytes,
    groups: Vec<GroupInfo>,
    /// A group whose pending list is being read.
    walk: Option<(Bytes, Walk)>,
    is_covered: bool,
    trimmer: Option<Trimmer>,
}

pub struct Rehearsal {
    /// As it would be, with the template in it.
    template_set: Rc<TemplateSet>,
    policies: Rc<OwnPolicies>,
    template: Template,
    streams: KeyScan,
    /// A scan may meet a key twice.
    seen: BTreeSet<NameHash>,
    current: Option<Current>,
    figures: Figures,
}

impl Rehearsal {
    pub fn new(
        template_set: &TemplateSet,
        policies: Rc<OwnPolicies>,
        template: Template,
        streams: KeyScan,
    ) -> Self {
        Self {
            template_set: Rc::new(template_set.with(template.clone())),
            policies,
            template,
            streams,
            seen: BTreeSet::new(),
            current: None,
            figures: Figures::default(),
        }
    }

    fn add_example(&mut self, key: &[u8], group: Option<&[u8]>) {
        if self.figures.examples.len() < EXAMPLES {
            let queue = self
                .template
                .rules_for(key)
                .delivery
                .dead_letters
                .filter(|_| group.is_some());
            let queue = queue.as_ref().map(|rule| &rule.queue[..]);
            self.figures
                .examples
                .push(record! { "key" => key, "group" => group, "dlq" => queue });
        }
    }

    fn cover(&mut self, current: &mut Current, stream: Stream, trim: Option<Retention>) {
        self.figures.streams += u64::from(!std::mem::replace(&mut current.is_covered, true));
        if let Some(kept) =
            trim.filter(|_| current.trimmer.is_none() && !self.policies.is_queue(stream))
        {
            let trimmer = self
                .policies
                .trimmer(stream, kept, self.template_set.clone());
            current.trimmer = Some(trimmer.sparing_dead_letters());
        }
    }

    fn begin_stream(&mut self, stream: Stream) -> Result<Current> {
        let mut current = Current {
            key: stream.key.to_vec(),
            groups: Vec::new(),
            walk: None,
            is_covered: false,
            trimmer: None,
        };
        match stream.listable_groups()? {
            _ if self.template_set.is_queue(stream) => self.figures.queues += 1,
            Groups::TooMany(_) => self.figures.not_examined += 1,
            Groups::Listed(groups) if groups.is_empty() => {
                if self
                    .template_set
                    .trimming(stream)
                    .is_some_and(|first| first.name == self.template.name)
                {
                    self.figures.streams_without_groups += 1;
                    self.cover(&mut current, stream, self.template.rules.trim);
                    self.add_example(stream.key, None);
                }
            }
            Groups::Listed(groups) => {
                let matched = groups
                    .into_iter()
                    .filter(|info| self.template.matches(stream.key, &info.name));
                current.groups = matched.collect();
            }
        }
        Ok(current)
    }

    fn begin_group(&mut self, current: &mut Current, group: Group, info: &GroupInfo) -> Result<()> {
        let pending = info.pending;
        let stored = Stored::read(
            group.stream.host,
            &Policy::state_key_for(group.stream.key, group.name),
        );
        let is_paused = match stored {
            Ok(Some(Stored::Own(_))) | Err(_) => {
                self.figures.own_policies += 1;
                return Ok(());
            }
            Ok(Some(Stored::Mark(_, pause))) => pause != Pause::None,
            Ok(None) => false,
        } || self.template_set.pause_of(group.stream.key).is_some();
        if self
            .template_set
            .covering(group)
            .is_none_or(|first| first.name != self.template.name)
        {
            self.figures.other_templates += 1;
            return Ok(());
        }
        self.figures.groups += 1;
        self.figures.pending += pending;
        self.cover(
            current,
            group.stream,
            self.template.rules.trim.filter(|_| !is_paused),
        );
        self.add_example(group.stream.key, Some(group.name));
        if is_paused {
            return Ok(());
        }
        let rules = self.template.rules_for(group.stream.key);
        let is_unusable = |rule: &DeadLetterRule| {
            DeadLetters::new(group, &rule.queue)
                .require_queue()
                .is_err()
        };
        self.figures.unusable_queues += u64::from(
            rules
                .delivery
                .dead_letters
                .as_ref()
                .is_some_and(is_unusable),
        );
        if pending > 0 && (rules.delivery.retry.is_some() || rules.delivery.dead_letters.is_some())
        {
            current.walk = Some((
                group.name.to_vec(),
                Walk::new(group.pending_range(info.size())?, None),
            ));
        }
        if let Some(unseen_ms) = rules.reap_ms {
            let consumers = reapable_consumers(group, info.consumers).unwrap_or_default();
            self.figures.reaped += consumers
                .iter()
                .filter(|consumer| is_leaked(consumer, unseen_ms))
                .count() as u64;
        }
        Ok(())
    }

    /// Answers how many of `rows` it got through.
    fn judge(&mut self, group: Group, rows: &[Row]) -> Result<usize> {
        let (rules, figures) = (
            self.template_set.rules_for(&self.template, group).delivery,
            &mut self.figures,
        );
        let orphaned = group
            .stream
            .orphaned(rows.iter().map(|row| row.id), group.stream.page_limit());
        let has_queue = u64::from(rules.dead_letters.is_some());
        if let Some(classifier) = Classifier::new(Rc::new(rules.clone()), None) {
            for (entry_state, is_orphan) in
                classifier.classify(group, rows)?.into_iter().zip(&orphaned)
            {
                match entry_state {
                    EntryState::Due if !is_orphan => figures.redelivered += 1,
                    EntryState::Due | EntryState::Spent => figures.dead_lettered += has_queue,
                    EntryState::LeftAlone => figures.skipped += 1,
                    EntryState::Leased(_) | EntryState::Delayed(_) | EntryState::Held => {}
                }
            }
        } else if let Some(rule) = rules.dead_letters.as_ref().map(Rule::from) {
            let goes = |(row, is_orphan): &(&Row, &bool)| rule.takes(row, **is_orphan, true);
            figures.dead_lettered += rows.iter().zip(&orphaned).filter(goes).count() as u64;
        }
        Ok(orphaned.len())
    }

    /// True when the stream is done.
    fn go_on(&mut self, current: &mut Current, stream: Stream, deadline: Deadline) -> Result<bool> {
        if let Some((name, mut walk)) = current.walk.take() {
            walk.page(stream.group(&name), deadline, |rows| {
                self.judge(stream.group(&name), rows)
            })?;
            current.walk = (!walk.is_over()).then_some((name, walk));
        } else if let Some(info) = current.groups.pop() {
            self.begin_group(current, stream.group(&info.name), &info)?;
        } else if let Some(trimmer) = &mut current.trimmer {
            return trimmer.page(stream, deadline, &mut self.figures.trimmed, || Ok(false));
        } else {
            return Ok(true);
        }
        Ok(false)
    }

    fn answer(&mut self) -> Value {
        let figures = std::mem::take(&mut self.figures);
        record! {
            "name" => &self.template.name[..],
            "dry-run" => true,
            "streams" => figures.streams,
            "groups" => figures.groups,
            "streams-without-groups" => figures.streams_without_groups,
            "own-policies" => figures.own_policies,
            "other-templates" => figures.other_templates,
            "dead-letter-queues" => figures.queues,
            "not-examined" => figures.not_examined,
            "unusable-queues" => figures.unusable_queues,
            "pending" => figures.pending,
            "would-redeliver" => figures.redelivered,
            "would-skip" => figures.skipped,
            "would-dead-letter" => figures.dead_lettered,
            "would-reap" => figures.reaped,
            "would-trim" => figures.trimmed.affected,
            "examples" => Value::Array(figures.examples),
            "gives-up-after-ms" => self.template.rules.delivery.gives_up_after_ms(),
        }
    }
}

impl Query for Rehearsal {
    fn step(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>> {
        let next = if let Some(mut current) = self.current.take() {
            let key = current.key.clone();
            let stream = Stream::new(host, &key);
            let outcome = stream.without_touching(|| self.go_on(&mut current, stream, deadline));
            outcome.map(|is_done| (!is_done).then_some(current))
        } else if self.streams.is_over() {
            return Ok(Some(self.answer()));
        } else if let Some(key) = self.streams.step(host, |_, kind| kind == KeyType::Stream)?
            && self.template.matches_key(&key)
            && self.seen.insert(NameHash::of(&key))
        {
            let stream = Stream::new(host, &key);
            stream
                .without_touching(|| self.begin_stream(stream))
                .map(Some)
        } else {
            Ok(None)
        };
        // The stream has gone or is migrating.
        self.figures.not_examined += u64::from(next.is_err());
        self.current = next.ok().flatten();
        Ok(None)
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        refuse!(
            "a dry run on this much data has to wait, which it cannot in MULTI or a script; send the command by itself"
        )
    }
}
