//! A redrive into a stream that its producers cap.
//!
//! A trim could take a message before it is read, so its record stays in the queue until the message is
//! out of danger. And the redrive keeps pace with the readers, so that it pushes no other message out.

use crate::rules::DeliveryRules;
use crate::stream::{Group, Id, Stream};
use std::collections::VecDeque;
use std::rc::Rc;

use crate::base::error::Result;
use crate::host::Direction;
use crate::lease::{GroupStates, Receipts};
use crate::native::Bound;
use crate::stored::Fields;

/// The most messages that are followed at once. All are in the job's stored form.
const MOST_FOLLOWED: usize = 500;
const CHECKED_AT_ONCE: usize = 100;

struct Sent {
    record: Id,
    entry: Id,
}

enum Fate {
    InDanger,
    /// It has been acknowledged, or a trim would dead-letter it again.
    Safe,
    /// A trim may have taken it.
    Trimmed,
}

/// What a check has found.
#[derive(Default)]
pub struct Settled {
    /// The records that may go, ascending.
    pub safe: Vec<Id>,
    pub trimmed: u64,
}

#[derive(Default)]
pub struct Following {
    /// These two are stored, because a server that takes the job over has yet to see a trim.
    is_capped: bool,
    cap_length: Option<u64>,
    sent: VecDeque<Sent>,
    receipts: Option<Rc<Receipts>>,
}

impl Following {
    pub fn restore(fields: &Fields) -> Result<Self> {
        let ids = fields
            .optional("sent")
            .map(|_| fields.ids("sent"))
            .transpose()?;
        let sent = |ids: &[Id]| Sent {
            record: ids[0],
            entry: ids[1],
        };
        Ok(Self {
            is_capped: ids.is_some(),
            cap_length: fields.optional_number("cap-length")?,
            sent: (ids.unwrap_or_default().chunks_exact(2))
                .take(MOST_FOLLOWED)
                .map(sent)
                .collect(),
            receipts: None,
        })
    }

    /// An older release may ignore these fields: it then leaves the records in the queue.
    pub fn store(&self, fields: &mut Fields) {
        if self.is_capped {
            let mut ids = Vec::from_iter(self.sent.iter().map(|sent| [sent.record, sent.entry]));
            ids.sort_unstable();
            fields.put_ids("sent", ids.into_iter().flatten());
            fields.put_number("cap-length", self.cap_length);
        }
    }

    /// For a cap that this server cannot have seen. Nothing in the stream rules one out.
    pub fn suspect_cap(&mut self, stream: Stream, known: &GroupStates) -> Result<()> {
        // The stream was created anew, and its producers have yet to show what they send.
        let is_unused = stream.info()?.last_id == Id::MIN;
        self.is_capped = is_unused || known.has_seen_trim(stream.key).is_none();
        Ok(())
    }

    pub fn learn_cap(&mut self, group: Group, known: &GroupStates) {
        let key = group.stream.key;
        self.is_capped |= known.has_seen_trim(key) == Some(true);
        if let Some(Bound::Length(kept)) = known.caps.cap_of(key) {
            self.cap_length = Some(kept);
        }
        if self.is_capped && self.receipts.is_none() {
            let receipts = self
                .receipts
                .insert(Rc::new(Receipts::new(key, group.name)));
            let left = (self.sent.iter())
                .filter_map(|sent| group.stream.first_in(sent.entry..=sent.entry));
            left.for_each(|entry| receipts.expect(entry));
            known.receipts.add(receipts);
        }
    }

    pub fn is_capped(&self) -> bool {
        self.is_capped
    }

    pub fn is_waiting(&self) -> bool {
        !self.sent.is_empty()
    }

    /// How many more messages may be sent now. Those that are appended leave half of the cap to the producers.
    pub fn room(&self, group: Group, appends: bool) -> Result<u64> {
        let free = (MOST_FOLLOWED - self.sent.len()) as u64;
        Ok(match self.cap_length {
            _ if !self.is_capped => u64::MAX,
            Some(kept) if appends => {
                let (half, position) = ((kept / 2).max(1), position_of(group)?);
                // A backlog too long to count is under a cap so large that a few more hardly matter.
                let unread = position.next().map_or(0, |next| {
                    group
                        .stream
                        .count_up_to(
                            next..=Id::MAX,
                            Direction::OldestFirst,
                            half.min(2 * MOST_FOLLOWED as u64),
                        )
                        .count
                });
                free.min(half.saturating_sub(unread))
            }
            _ => free,
        })
    }

    /// `sent` has each record with the entry that it has become.
    pub fn follow(&mut self, sent: &[(Id, Id)]) {
        for &(record, entry) in sent.iter().rev() {
            self.receipts.iter().for_each(|all| all.expect(entry));
            self.sent.push_front(Sent { record, entry });
        }
    }

    /// Looks at the next few messages, and stops following those that have settled.
    pub fn check(&mut self, group: Group, known: &GroupStates) -> Result<Settled> {
        let mut settled = Settled::default();
        if self.sent.is_empty() {
            return Ok(settled);
        }
        let (position, length) = (position_of(group)?, group.stream.require()?.length);
        self.receipts.iter().for_each(|all| all.set_length(length));
        let saves_pending = DeliveryRules::of(group, &known.templates)?
            .queue_for_trimmed()
            .is_some();
        let fate = |sent: &Sent| -> Result<Fate> {
            let ids = || sent.entry..=sent.entry;
            let is_pending = group.first_pending(ids())?.is_some();
            let is_finished = sent.entry <= position && !is_pending;
            let has_receipt = (self.receipts.as_ref()).is_some_and(|all| all.has(sent.entry));
            Ok(match group.stream.first_in(ids()) {
                Some(_) if is_finished || (is_pending && saves_pending) => Fate::Safe,
                Some(_) => {
                    self.receipts.iter().for_each(|all| all.expect(sent.entry));
                    Fate::InDanger
                }
                None if is_finished && has_receipt => Fate::Safe,
                None => Fate::Trimmed,
            })
        };
        let fates: Vec<_> = self
            .sent
            .iter()
            .take(CHECKED_AT_ONCE)
            .map(fate)
            .collect::<Result<_>>()?;
        let checked: Vec<_> = self.sent.drain(..fates.len()).collect();
        for (sent, fate) in checked.into_iter().zip(fates) {
            if !matches!(fate, Fate::InDanger) {
                self.receipts.iter().for_each(|all| all.forget(sent.entry));
            }
            match fate {
                Fate::InDanger => self.sent.push_back(sent),
                Fate::Safe => settled.safe.push(sent.record),
                Fate::Trimmed => settled.trimmed += 1,
            }
        }
        settled.safe.sort_unstable();
        Ok(settled)
    }
}

fn position_of(group: Group) -> Result<Id> {
    Ok(group
        .find_among(u64::MAX)?
        .ok_or_else(|| group.missing())?
        .position)
}
