//! Which native commands a rule has to see with their keys at hand, and so sends to a stand-in.

use super::{GroupState, GroupStates};
use crate::base::error::Result;
use crate::native::{GroupVerb, ReadSyntax, ReadTarget, Request, TrimSyntax, Words};
use crate::rules::DeliveryRules;
use crate::stream::Stream;
use std::rc::Rc;

impl GroupStates {
    /// Whether a group of this name may have rules that are `wanted`. Without `group`, any of the stream's.
    #[inline]
    fn may_have_rules(
        &self,
        key: &[u8],
        group: Option<&[u8]>,
        wanted: fn(&DeliveryRules) -> bool,
    ) -> bool {
        let mut has_rules = !self.knows_every_policy();
        self.visit(key, group, |state| {
            has_rules = has_rules || state.has_rules(wanted)
        });
        has_rules || (self.templates.count() > 0 && self.templates.may_give(key, group, wanted))
    }

    /// Whether the module has to serve this `XREADGROUP`.
    #[inline]
    pub fn wants_read(&self, words: &impl Words, read: &ReadSyntax) -> bool {
        // `CLAIM` gets no due entries, so only a cap, an order, a pause or a count of lost entries concerns it.
        let (mut wanted, mut may_be_overrun) = (
            DeliveryRules::serve_reads as fn(&DeliveryRules) -> bool,
            false,
        );
        if let Some(idle_ms) = read.options.claim_ms {
            self.visit_read(words, read.target(), |state| {
                state.note_claim(idle_ms);
                state.note_native_read();
                may_be_overrun |= state.serving.may_be_overrun.get();
            });
            if !may_be_overrun {
                wanted = |rules| {
                    rules.hold_back()
                        || rules.may_spare_attempts()
                        || rules.bound_backlog()
                        || rules.recreate
                };
            }
        }
        (read.keys.clone())
            .any(|key| self.may_have_rules(words.word(key), Some(words.word(read.group)), wanted))
    }

    pub fn visit_read(
        &self,
        words: &impl Words,
        ReadTarget { group, keys }: ReadTarget,
        mut visit: impl FnMut(&Rc<GroupState>),
    ) {
        for key in keys {
            self.visit(words.word(key), Some(words.word(group)), &mut visit);
        }
    }

    /// Whether this trim may remove an entry that a group with rules is owed. What a queued one will find
    /// cannot be known yet.
    #[inline]
    pub fn wants_trim(&self, key: &[u8], trim: &TrimSyntax, may_be_queued: bool) -> bool {
        let is_harmless = !may_be_queued
            && self.knows_every_policy()
            && self.caps.admit(key, trim, self.templates.edition());
        !is_harmless && self.may_have_rules(key, None, DeliveryRules::serve_reads)
    }

    pub fn may_recreate(&self, key: &[u8], group: &[u8]) -> bool {
        self.may_have_rules(key, Some(group), |rules| rules.recreate)
    }

    #[inline(always)]
    pub fn may_bound_backlogs(&self) -> bool {
        self.caps.has_had_bounds()
            || self.templates.bound_backlogs()
            || (!self.knows_every_policy() && self.can_serve)
    }

    /// Whether a `MAXBACKLOG` may have no room for an `XADD` to `key`. If it surely has, the entry is counted.
    #[inline]
    pub fn may_lack_room(&self, key: &[u8]) -> bool {
        !self.caps.take_room(key, self.templates.edition())
            && self.may_have_rules(key, None, DeliveryRules::bound_backlog)
    }

    /// How many entries the `MAXBACKLOG` of each group that `gets` them has room for.
    pub fn backlog_room(&self, stream: Stream, gets: impl Fn(&[u8]) -> bool) -> Result<u64> {
        let mut room = u64::MAX;
        if !self.may_bound_backlogs() {
            return Ok(room);
        }
        for info in stream.all_groups()?.iter().filter(|info| gets(&info.name)) {
            let group = stream.group(&info.name);
            // A policy that cannot be read is not applied.
            let rules = DeliveryRules::of(group, &self.templates).unwrap_or_default();
            if let Some(most) = rules.max_backlog {
                room = room.min(self.find_or_add(group).backlog_room(stream, info, most)?);
            }
        }
        Ok(room)
    }

    /// Whether a rule has to be sure of this `XACK` or `XACKDEL`.
    #[inline]
    pub fn wants_acknowledgement(&self, words: &impl Words) -> bool {
        let mut is_wanted = false;
        self.visit(words.word(1), Some(words.word(2)), |state| {
            is_wanted |= state
                .known_breaker()
                .is_some_and(|breaker| breaker.awaits_acknowledgement())
                || state
                    .presence()
                    .is_some_and(|presence| presence.has_leaving());
        });
        (is_wanted || self.late().may_name_a_letter(words)) && words.count() > 3
    }

    /// The stand-in for a command that a rule gives another meaning, with the place of its key. The group follows.
    pub fn stand_in_for(
        &self,
        request: &Request,
        words: &impl Words,
    ) -> Option<(&'static str, usize)> {
        let has_retry: fn(&DeliveryRules) -> bool = |rules| rules.retry.is_some();
        let (stand_in, key, wanted) = match request {
            Request::Claim(claim) if claim.is_plain => ("stream.guard.xclaim", 1, has_retry),
            Request::Claim(_) if words.count() > 5 => {
                ("stream.guard.xclaim", 1, DeliveryRules::keep_order as _)
            }
            Request::AutoClaim if words.count() > 5 => {
                let wanted: fn(&DeliveryRules) -> bool =
                    |rules| rules.may_spare_attempts() || rules.keep_order() || rules.recreate;
                ("stream.guard.xautoclaim", 1, wanted)
            }
            Request::Group(GroupVerb::DeleteConsumer) if words.count() == 5 => {
                ("stream.guard.xgroup", 2, has_retry)
            }
            Request::Group(GroupVerb::Create) if words.word(4) == b"$" => {
                let recreates: fn(&DeliveryRules) -> bool = |rules| rules.recreate;
                ("stream.guard.xgroup", 2, recreates)
            }
            _ => return None,
        };
        (self.may_have_rules(words.word(key), Some(words.word(key + 1)), wanted))
            .then_some((stand_in, key))
    }
}
