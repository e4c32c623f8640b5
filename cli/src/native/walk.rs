//! A pending list, page by page.

use std::ops::RangeInclusive;
use std::thread::sleep;
use std::time::{Duration, Instant};

use safestream_common::cost::MOST_GROUPS;
use safestream_common::fence::is_fenced;
use safestream_common::id::Id;
use safestream_common::records::{GroupInfo, Row};

use super::entries::Purpose;
use super::pace::Pace;
use super::reads::{Stream, rows_of};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem};
use crate::units::count;

/// By how much an idle time may exceed the true one.
const ROUNDING_MS: u64 = 5;
/// An idle time tells whether an entry was claimed since its listing only if it is longer than the
/// next round trip.
const SETTLED: Duration = Duration::from_secs(1);

/// All that are given must hold.
#[derive(Clone, Default)]
pub struct Filter {
    pub consumer: Option<Bytes>,
    pub idle_ms: Option<u64>,
    pub min_deliveries: Option<u64>,
    pub ids: Option<RangeInclusive<Id>>,
    pub orphans: bool,
}

impl Filter {
    /// Whether an entry stops matching when a worker claims it.
    pub fn ends_with_a_claim(&self) -> bool {
        self.consumer.is_some() || self.idle_ms.is_some()
    }
}

/// It meets only the entries that were pending at its start.
pub struct Walk {
    pub stream: Stream,
    pub group: GroupInfo,
    pub filter: Filter,
    remaining: Option<RangeInclusive<Id>>,
    started: Instant,
    /// When the latest page came.
    listed: Instant,
    /// Whether it passes over the entries that were delivered within [`SETTLED`]. It waits for those
    /// from before its start.
    pub is_for_claims: bool,
    pace: Pace,
}

/// `is_forced` accepts the stall of listing very many.
pub fn listed_groups(
    node: &mut Node,
    stream: &Stream,
    is_forced: bool,
) -> Result<Vec<GroupInfo>, Problem> {
    if stream.has_too_many_groups() && !is_forced {
        let cause = format!(
            "stream {} has {} groups, and listing over {} would stall the server",
            stream.key,
            count(stream.group_count),
            count(MOST_GROUPS)
        );
        return Err(Problem::new(&node.address, cause));
    }
    stream.groups(node)
}

pub fn find_group(
    node: &mut Node,
    stream: &Stream,
    name: &[u8],
    is_forced: bool,
) -> Result<GroupInfo, Problem> {
    let mut groups = listed_groups(node, stream, is_forced)?.into_iter();
    groups.find(|group| group.name == name).ok_or_else(|| {
        Problem::missing(
            &node.address,
            format!("stream {} has no group {}", stream.key, Bytes(name.into())),
        )
    })
}

impl Walk {
    pub fn begin(
        node: &mut Node,
        key: &Bytes,
        group: &Bytes,
        filter: Filter,
        is_forced: bool,
    ) -> Result<Self, Problem> {
        let (started, stream) = (Instant::now(), Stream::read(node, key)?);
        let group = find_group(node, &stream, &group.0, is_forced)?;
        let (first, last) = filter.ids.clone().unwrap_or(Id::MIN..=Id::MAX).into_inner();
        // That end keeps it away from a later stream of the same name.
        let remaining = Some(first..=last.min(stream.last_generated)).filter(|ids| !ids.is_empty());
        Ok(Self {
            stream,
            group,
            filter,
            remaining,
            started,
            listed: started,
            is_for_claims: false,
            pace: Pace::default(),
        })
    }

    pub fn is_over(&self) -> bool {
        self.remaining.is_none()
    }

    /// An entry past the group's position can be an old one too, if the group was rewound.
    fn was_pending_at_start(&self, row: &Row) -> bool {
        row.id <= self.group.position
            || is_fenced(&self.group)
            || row.is_idle_for(self.started.elapsed().as_millis() as u64 + ROUNDING_MS)
    }

    /// The least that an entry of the latest page has aged since, unless it was claimed.
    pub fn ms_since_listing(&self) -> u64 {
        (self.listed.elapsed().as_millis() as u64).saturating_sub(ROUNDING_MS)
    }

    pub fn are_orphans(&self, node: &mut Node, rows: &[Row]) -> Result<Vec<bool>, Problem> {
        let is_sure = |row: &&Row| self.stream.is_surely_orphan(row.id);
        let others = Vec::from_iter(rows.iter().filter(|row| !is_sure(row)).map(|row| row.id));
        let mut found = self
            .stream
            .look_up_orphans(node, &others, Purpose::Work)?
            .into_iter();
        Ok(rows
            .iter()
            .map(|row| is_sure(&row) || found.next() == Some(true))
            .collect())
    }

    /// Gives `take` the matching entries of one page, and answers how many it has examined.
    pub fn page(
        &mut self,
        node: &mut Node,
        take: impl FnOnce(&Self, &mut Node, &[Row]) -> Result<(), Problem>,
    ) -> Result<u64, Problem> {
        let Some(ids) = self.remaining.clone() else {
            return Ok(0);
        };
        let (size, last, filter) = (self.pace.next(node), *ids.end(), &self.filter);
        let request = self.stream.pending_request(&self.group.name, ids, size);
        let asked = Instant::now();
        let reply = node.ask(&request.words(&filter.consumer))?;
        let mut rows = rows_of(&reply);
        self.listed = Instant::now();
        let is_fresh =
            |row: &Row| self.is_for_claims && !row.is_idle_for(SETTLED.as_millis() as u64);
        let wait =
            (SETTLED + Duration::from_millis(4 * ROUNDING_MS)).saturating_sub(asked - self.started);
        if !wait.is_zero() && rows.iter().any(is_fresh) {
            sleep(wait);
            return self.page(node, take);
        }
        let (examined, next) = (rows.len() as u64, rows.last().and_then(|row| row.id.next()));
        rows.retain(|row| {
            self.was_pending_at_start(row)
                && !is_fresh(row)
                && filter.idle_ms.is_none_or(|ms| row.is_idle_for(ms))
                && Some(row.deliveries) >= filter.min_deliveries
        });
        if filter.orphans {
            let mut are_orphans = self.are_orphans(node, &rows)?.into_iter();
            rows.retain(|_| are_orphans.next() == Some(true));
        }
        take(self, node, &rows)?;
        self.remaining = next
            .filter(|&next| examined == size && next <= last)
            .map(|next| next..=last);
        Ok(examined)
    }
}
