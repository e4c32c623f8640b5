//! `XPENDING … IDLE` in slices, with the reply that the server would give at its end.
//!
//! The slices only note how old the oldest entry of each stretch of the list is. The last step then
//! runs the native command on the stretches that can have a match. A delivery makes an entry
//! younger, so the notes stay true whatever clients do meanwhile, unless they backdate one. The
//! filter sees those commands, and adds a note for each of their IDs.

use super::request::Request;
use super::table::PendingArgs;
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::value::{Bytes, Value};
use crate::catalog::Sizes;
use crate::host::Host;
use crate::native::{self, Words};
use crate::stream::{Group, GroupName, Id, Row, Span, Walk, read_rows, rows_within};
use crate::work::{Subject, Watch, Watchlist};
use std::cell::{Cell, RefCell};
use std::collections::BinaryHeap;
use std::rc::{Rc, Weak};

/// A search that ends within so many entries is quicker natively.
const SHORT_SEARCH: u64 = 128;
const MOST_STRETCHES: usize = 4096;
/// A longer reply is a cost that the client has asked for. It also has to count against that
/// client's output buffer, which only a native reply does.
const LONGEST_REPLY_BYTES: u64 = 1 << 20;

/// The stretches with the oldest deliveries.
struct Notes {
    key: Bytes,
    /// The Unix time of the oldest delivery, and the first and last ID. The youngest is on top.
    stretches: BinaryHeap<(u64, Id, Id)>,
    /// A delivery from this time on may be in a stretch for which there was no room.
    unknown_from_ms: u64,
}

impl Notes {
    fn add(&mut self, oldest_ms: u64, first: Id, last: Id) {
        self.stretches.push((oldest_ms, first, last));
        if self.stretches.len() > MOST_STRETCHES
            && let Some((dropped_ms, ..)) = self.stretches.pop()
        {
            self.unknown_from_ms = self.unknown_from_ms.min(dropped_ms);
        }
    }

    /// Those with a delivery up to `latest_ms`, in no order. `None` if some may be missing.
    fn up_to(&self, latest_ms: u64) -> Option<Vec<(Id, Id)>> {
        let old = self
            .stretches
            .iter()
            .filter(|(at_ms, ..)| *at_ms <= latest_ms);
        (latest_ms < self.unknown_from_ms)
            .then(|| old.map(|&(_, first, last)| (first, last)).collect())
    }
}

/// The searches under way, for the filter.
pub struct Searches {
    sizes: Rc<Sizes>,
    notes: RefCell<Vec<Weak<RefCell<Notes>>>>,
    /// A command that backdates entries has passed the filter, and may have yet to run.
    may_have_queued_backdating: Cell<bool>,
}

impl Searches {
    pub fn new(sizes: Rc<Sizes>) -> Self {
        Self {
            sizes,
            notes: RefCell::default(),
            may_have_queued_backdating: Cell::new(false),
        }
    }

    pub fn on_cron(&self) {
        (self.notes.borrow_mut()).retain(|notes| notes.strong_count() > 0);
        (self.may_have_queued_backdating)
            .update(|may| may && self.sizes.may_have_queued_commands());
    }

    /// For a command that is about to run, or to be queued.
    #[inline(always)]
    pub fn observe(&self, request: &native::Request, words: &impl Words, now_ms: impl Fn() -> u64) {
        let (native::Request::Claim(claim) | native::Request::Release(claim)) = request else {
            return;
        };
        let (searches, may_be_queued) =
            (self.notes.borrow(), self.sizes.may_have_queued_commands());
        if searches.is_empty() && !may_be_queued {
            return;
        }
        let backdated_to = match request {
            native::Request::Release(_) => Some(0),
            _ => claim.backdates_to_ms(now_ms),
        };
        let Some(at_ms) = backdated_to else {
            return;
        };
        (self.may_have_queued_backdating).update(|may| may || may_be_queued);
        for notes in searches.iter().filter_map(Weak::upgrade) {
            let mut notes = notes.borrow_mut();
            if notes.key == words.word(1) {
                let ids = (4..words.count()).filter_map(|place| Id::parse(words.word(place)));
                ids.for_each(|id| notes.add(at_ms, id, id));
            }
        }
    }
}

pub enum Progress {
    More,
    Answer(Value),
    /// Only the native command can answer.
    GaveUp,
}

pub struct Search {
    target: GroupName,
    idle_ms: u64,
    ids: Span,
    count: u64,
    consumer: Option<Bytes>,
    walk: Walk,
    /// The first ID that no note covers. `None` after the largest.
    unseen_from: Option<Id>,
    /// The entries that matched when they were seen.
    matches: u64,
    longest_name: usize,
    notes: Rc<RefCell<Notes>>,
    watch: Option<Watch>,
}

impl Search {
    /// Whether the native command would end within the first few entries, or fail.
    pub fn is_short(host: &dyn Host, request: &Request) -> bool {
        let (Some(args), [target]) = (PendingArgs::parse(request.args), &request.targets[..])
        else {
            return true;
        };
        let target = target.group_name();
        let ends_within = |rows: u64| {
            let has_ended = |page: &[Row]| {
                let matches = page.iter().filter(|row| row.is_idle_for(args.idle_ms));
                (page.len() as u64) < rows || matches.count() as u64 >= args.count
            };
            (target
                .on(host)
                .peek(args.ids.ids(), rows as usize, args.consumer, has_ended))
            .unwrap_or(true)
        };
        (args.count < SHORT_SEARCH && ends_within(args.count)) || ends_within(SHORT_SEARCH)
    }

    /// `None` if the command has to run natively.
    pub fn start(host: &dyn Host, searches: &Searches, request: &Request) -> Option<Self> {
        if searches.may_have_queued_backdating.get() && searches.sizes.may_have_queued_commands() {
            return None;
        }
        let (args, target) = (
            PendingArgs::parse(request.args)?,
            request.targets.first()?.group_name(),
        );
        // The walk ends at the entry that is newest now, so that it ends however fast new ones come.
        let group = target.on(host);
        let newest = *group.pending_range(group.require_size().ok()?).ok()??.end();
        let notes = Rc::new(RefCell::new(Notes {
            key: target.key.to_vec(),
            stretches: BinaryHeap::new(),
            unknown_from_ms: u64::MAX,
        }));
        searches.notes.borrow_mut().push(Rc::downgrade(&notes));
        Some(Self {
            target,
            idle_ms: args.idle_ms,
            ids: args.ids,
            count: args.count,
            consumer: args.consumer.map(<[u8]>::to_vec),
            walk: Walk::new(
                Some(args.ids.first..=args.ids.last.min(newest)),
                args.consumer,
            ),
            unseen_from: Some(args.ids.first),
            matches: 0,
            longest_name: 0,
            notes,
            watch: None,
        })
    }

    /// To be called before the search outlasts an entry point.
    pub fn watch(&mut self, host: &dyn Host, watchlist: &Watchlist) {
        (self.watch).get_or_insert_with(|| watchlist.watch(host, Subject::from(&self.target)));
    }

    pub fn run_until(&mut self, host: &dyn Host, deadline: Deadline) -> Progress {
        if self.watch.as_ref().and_then(Watch::loss).is_some() {
            return Progress::GaveUp;
        }
        loop {
            match self.step(host, deadline) {
                Ok(Progress::More) if !deadline.is_due() => {}
                progress => return progress.unwrap_or(Progress::GaveUp),
            }
        }
    }

    fn step(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Progress> {
        let (group, now_ms) = (self.target.on(host), host.now_ms());
        self.walk.page(group, deadline, |page| {
            let oldest = page
                .iter()
                .map(|row| row.delivered_ms(now_ms).unwrap_or(0))
                .min();
            if let (Some(oldest_ms), Some(first), Some(last)) =
                (oldest, self.unseen_from, page.last())
            {
                self.notes.borrow_mut().add(oldest_ms, first, last.id);
                self.unseen_from = last.id.next();
            }
            for row in page.iter().filter(|row| row.is_idle_for(self.idle_ms)) {
                self.matches += 1;
                self.longest_name = self.longest_name.max(row.consumer.len());
            }
            Ok(page.len())
        })?;
        let most_rows = rows_within(LONGEST_REPLY_BYTES, self.longest_name) as u64;
        if self.matches < self.count.min(most_rows + 1) && !self.walk.is_over() {
            return Ok(Progress::More);
        }
        let wanted = self.count.min(most_rows + 1);
        let Some(rows) = self
            .matching_now(group, wanted)?
            .filter(|rows| rows.len() as u64 <= most_rows)
        else {
            return Ok(Progress::GaveUp);
        };
        self.matches = rows.len() as u64;
        Ok(match self.matches == self.count || self.walk.is_over() {
            true => Progress::Answer(Value::Array(rows)),
            false => Progress::More,
        })
    }

    /// Up to `wanted` rows of the part that has been walked, or of the whole range after the walk.
    fn matching_now(&self, group: Group, wanted: u64) -> Result<Option<Vec<Value>>> {
        let latest_ms = group.stream.host.now_ms().saturating_sub(self.idle_ms);
        let Some(mut stretches) = self.notes.borrow().up_to(latest_ms) else {
            return Ok(None);
        };
        stretches.extend(self.unseen_from.map(|first| (first, Id::MAX)));
        stretches.sort_unstable();
        let end = match self.walk.is_over() {
            true => self.ids.last,
            false => self
                .unseen_from
                .and_then(Id::previous)
                .unwrap_or(self.ids.last),
        };
        let (mut rows, mut next) = (Vec::new(), Some(self.ids.first));
        for (first, last) in stretches {
            let (Some(from), left @ 1..) = (next, wanted - rows.len() as u64) else {
                break;
            };
            let ids = from.max(first)..=last.min(end);
            if !ids.is_empty() {
                next = ids.end().next();
                let reply =
                    group.idle_pending(self.idle_ms, ids, left, self.consumer.as_deref())?;
                rows.extend(read_rows(reply.reader())?.iter().map(native_row));
            }
        }
        Ok(Some(rows))
    }
}

fn native_row(row: &Row) -> Value {
    Value::Array(vec![
        row.id.into(),
        row.consumer.into(),
        Value::Integer(row.idle_ms.map_or(-1, u64::cast_signed)),
        Value::Integer(row.deliveries.cast_signed()),
    ])
}
