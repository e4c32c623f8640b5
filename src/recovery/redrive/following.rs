//! A redrive into a stream that its producers cap.
//!
//! A trim could take a message before it is read, so its record stays in the queue until the message is
//! out of danger. And the redrive keeps pace with the readers, so that it pushes no other message out.

use crate::rules::Terms;
use crate::stream::{Group, Id, Stream};
use std::collections::VecDeque;

use crate::base::error::Result;
use crate::host::{Cap, Direction, WatchedCap};
use crate::stored::Fields;

/// The most messages that are followed at once. All are in the job's stored form.
const MOST_FOLLOWED: usize = 500;
const CHECKED_AT_ONCE: usize = 100;

struct Sent {
    record: Id,
    entry: Id,
    /// The stream's count of entries added before this one, or 0 if that is unknown.
    added_before: u64,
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
    /// `None` if the stream has no cap. It is stored, because a server that takes the job over has yet to see a trim.
    cap: Option<Cap>,
    watched: Option<WatchedCap>,
    sent: VecDeque<Sent>,
}

impl Following {
    pub fn restore(fields: &Fields) -> Result<Self> {
        let ids = |name| {
            fields
                .optional(name)
                .map_or(Ok(Vec::new()), |_| fields.ids(name))
        };
        let cap = Cap {
            length: fields.optional_number("cap-length")?,
            first_kept: ids("cap-from")?.pop(),
        };
        let sent = |ids: &[Id]| Sent {
            record: ids[0],
            entry: ids[1],
            added_before: ids[2].ms,
        };
        Ok(Self {
            cap: fields.optional("capped").map(|_| cap),
            watched: None,
            sent: ids("sent")?
                .chunks_exact(3)
                .take(MOST_FOLLOWED)
                .map(sent)
                .collect(),
        })
    }

    /// An older release may ignore these fields: it then leaves the records in the queue.
    pub fn store(&self, fields: &mut Fields) {
        let Some(cap) = self.cap else {
            return;
        };
        fields.put_flag("capped", true);
        fields.put_number("cap-length", cap.length);
        fields.put_ids("cap-from", cap.first_kept);
        let mut ids: Vec<_> = (self.sent.iter())
            .map(|sent| [sent.record, sent.entry, Id::new(sent.added_before, 0)])
            .collect();
        ids.sort_unstable();
        fields.put_ids("sent", ids.into_iter().flatten());
    }

    /// A server that has just started or taken over has seen no trim yet. Then any entry that has gone is
    /// a sign of a cap.
    pub fn suspect_cap(&mut self, stream: Stream) -> Result<()> {
        if stream.host.may_have_missed_caps()
            && stream.info()?.entries_added != Some(stream.require()?.length)
        {
            self.cap.get_or_insert_default();
        }
        Ok(())
    }

    pub fn learn_cap(&mut self, stream: Stream) {
        let watched = stream.host.watch_cap(stream.key, self.is_capped());
        let seen = self.watched.iter().chain(&watched).map(|cap| cap.get());
        self.cap = seen.chain(self.cap).reduce(Cap::and);
        self.watched = watched;
    }

    pub fn is_capped(&self) -> bool {
        self.cap.is_some()
    }

    pub fn is_waiting(&self) -> bool {
        !self.sent.is_empty()
    }

    /// How many more messages may be sent now. Those that are appended leave half of the cap to the producers.
    pub fn room(&self, group: Group, appends: bool) -> Result<u64> {
        let free = (MOST_FOLLOWED - self.sent.len()) as u64;
        Ok(match self.cap {
            None => u64::MAX,
            Some(Cap {
                length: Some(kept), ..
            }) if appends => {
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
            Some(_) => free,
        })
    }

    /// `sent` has each record with the entry that it has become. `added_before` is for the appended ones.
    pub fn follow(&mut self, sent: &[(Id, Id)], added_before: impl Fn(Id) -> u64) {
        for &(record, entry) in sent.iter().rev() {
            self.sent.push_front(Sent {
                record,
                entry,
                added_before: added_before(entry),
            });
        }
    }

    /// Looks at the next few messages, and stops following those that have settled.
    pub fn check(&mut self, group: Group) -> Result<Settled> {
        let mut settled = Settled::default();
        if self.sent.is_empty() {
            return Ok(settled);
        }
        let (position, added) = (position_of(group)?, group.stream.info()?.entries_added);
        let saves_pending = Terms::of(group)?.queue_for_trimmed().is_some();
        let fate = |sent: &Sent| -> Result<Fate> {
            let ids = || sent.entry..=sent.entry;
            let is_pending = group.first_pending(ids())?.is_some();
            let is_finished = sent.entry <= position && !is_pending;
            // Some consumers delete an entry when they acknowledge it.
            let Cap { length, first_kept } = self.cap.unwrap_or_default();
            let added_since = added.map(|added| added.saturating_sub(sent.added_before));
            let is_within_cap = first_kept <= Some(sent.entry)
                && length.is_none_or(|kept| added_since.is_some_and(|added| added <= kept));
            Ok(match group.stream.first_in(ids()) {
                Some(_) if is_finished || (is_pending && saves_pending) => Fate::Safe,
                Some(_) => Fate::InDanger,
                None if is_finished && is_within_cap => Fate::Safe,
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
