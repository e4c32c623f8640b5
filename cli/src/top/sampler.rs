//! One node's figures, at a cost that stays small however many groups it has.
//!
//! `STREAM.OVERVIEW` lists the groups from the monitor's memory, and `native::Monitor` does so
//! without the module. Rates need `XINFO`, whose cost grows with a
//! stream's groups and with its first and last entry, so each stream rests in proportion to what it cost.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::rates::{History, Progress, Rates, Reading};
use crate::bytes::Bytes;
use crate::connect::{Address, Node, Problem, Record, Reply, Request, Sampler, lock};
use crate::findings::{Findings, Severity};
use crate::native::Monitor;
use crate::units::counted;

/// The share of a server's core for the streams on the screen, and again for all others.
const STREAMS_SHARE: f64 = 0.001;
const OVERVIEW_SHARE: f64 = 0.003;
/// One refresh stops reading streams at this cost, which matters while their costs are unknown.
const MOST_PER_REFRESH: Duration = Duration::from_millis(20);
const STREAMS_PER_ROUND_TRIP: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct StreamId {
    pub node: Address,
    pub db: u64,
    pub key: Bytes,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct GroupId {
    #[serde(flatten)]
    pub stream: StreamId,
    pub group: Bytes,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Group {
    #[serde(flatten)]
    pub id: GroupId,
    pub pending: Option<u64>,
    pub undelivered: Option<u64>,
    pub dlq: Option<Bytes>,
    pub findings: Findings,
    pub rates: Rates,
    del_stall_estimate_ms: Option<u64>,
    /// Those of the pending entries that wait for their turn under `ORDERBY`.
    pub held: Option<u64>,
    #[serde(skip)]
    pub rate_history: History<Rates>,
    #[serde(skip)]
    pub pending_history: History<u64>,
    #[serde(skip)]
    reading: Option<Reading>,
    /// When it was last known to exist.
    #[serde(skip)]
    seen: Instant,
    /// From the latest overview, for the next reading.
    #[serde(skip)]
    counters: (Option<u64>, Option<u64>),
}

impl Group {
    pub fn severity(&self) -> Severity {
        self.findings
            .severity(self.del_stall_estimate_ms, self.pending, self.undelivered)
    }

    fn updated(id: GroupId, row: Record, known: Option<Self>) -> Self {
        let seen = known.as_ref().map_or(Instant::now(), |known| known.seen);
        let (rates, rate_history, pending_history, reading) = known
            .map(|known| {
                (
                    known.rates,
                    known.rate_history,
                    known.pending_history,
                    known.reading,
                )
            })
            .unwrap_or_default();
        Self {
            id,
            pending: reading
                .as_ref()
                .map(|reading| reading.pending)
                .or(row.number("pending")),
            undelivered: row.number("undelivered"),
            held: row.number("held"),
            dlq: row.bytes("dlq"),
            findings: Findings::of(&row),
            del_stall_estimate_ms: row.number("del-stall-estimate-ms"),
            counters: (row.number("redelivered"), row.number("dead-lettered")),
            rates,
            rate_history,
            pending_history,
            reading,
            seen,
        }
    }

    fn read(&mut self, stream: Record, group: Record) {
        let earlier = self.reading.take();
        let position = group.text("last-delivered-id");
        let later = Reading {
            at: Instant::now(),
            added: Progress {
                count: stream.number("entries-added"),
                id: stream.text("last-generated-id"),
            },
            read: Progress {
                count: group
                    .number("entries-read")
                    .or((position.as_deref() == Some("0-0")).then_some(0)),
                id: position,
            },
            pending: group.number("pending").unwrap_or(0),
            redelivered: self
                .counters
                .0
                .or(earlier.as_ref().and_then(|earlier| earlier.redelivered)),
            dead_lettered: self.counters.1,
        };
        self.rates = earlier.map_or(Rates::default(), |earlier| Rates::between(&earlier, &later));
        self.seen = later.at;
        (self.pending, self.reading) = (Some(later.pending), Some(later));
    }
}

pub struct Snapshot {
    pub groups: Vec<Group>,
    /// Why `groups` may not be all.
    pub caveats: Vec<String>,
}

#[derive(Clone, Default)]
pub struct GroupSampler {
    pub on_screen: Arc<Mutex<HashSet<StreamId>>>,
    monitor: Monitor,
    groups: HashMap<GroupId, Group>,
    /// When each stream was last read, and what that cost.
    streams: HashMap<StreamId, (Instant, Duration)>,
    rest: Duration,
}

/// The server's time for a reply, estimated from its size. The round trip's time would mostly be the network's.
fn cost_of(reply: &Reply) -> Duration {
    let (bytes, values) = reply.size();
    Duration::from_nanos((3000 + 2 * bytes + 150 * values) as u64)
}

fn has_gone(problem: &Problem) -> bool {
    problem.is_missing_target()
        || matches!(problem.code.as_deref(), Some("WRONGTYPE" | "MOVED" | "ASK"))
}

fn caveats(overview: Record) -> Vec<String> {
    let number = |field| overview.number(field).filter(|&number| number > 0);
    let omitted = number("groups-omitted").map(|groups| {
        format!(
            "leaves out its {} with the least trouble; `safestream status` lists all",
            counted(groups, "group", "groups")
        )
    });
    let unlisted = number("streams-with-too-many-groups").map(|streams| {
        format!(
            "leaves out {} with more than max-groups groups",
            counted(streams, "stream", "streams")
        )
    });
    let scanning = (!overview.flag("complete")).then(|| "is still looking for streams".into());
    [omitted, unlisted, scanning]
        .into_iter()
        .flatten()
        .collect()
}

impl Sampler for GroupSampler {
    type Snapshot = Snapshot;

    fn rest(&self) -> Duration {
        self.rest
    }

    fn refresh(&mut self, node: &mut Node, db: Option<u64>) -> Result<Snapshot, Problem> {
        let overview = if node.has_module() {
            let overview = node.ask(&Request::new("STREAM.OVERVIEW"))?;
            self.rest = cost_of(&overview).div_f64(OVERVIEW_SHARE);
            overview
        } else {
            self.monitor.latest(node, db)?.overview()
        };
        let (mut known, mut listed) = (std::mem::take(&mut self.groups), Vec::new());
        for row in overview.record().get("groups").records() {
            let stream = StreamId {
                node: node.address.clone(),
                db: row.number("db").unwrap_or(0),
                key: row.name("key"),
            };
            if db.is_none_or(|db| db == stream.db) {
                listed.push(stream.clone());
                let id = GroupId {
                    stream,
                    group: row.name("group"),
                };
                self.groups.insert(
                    id.clone(),
                    Group::updated(id.clone(), row, known.remove(&id)),
                );
            }
        }
        let mut caveats = caveats(overview.record());
        caveats.extend(
            (!node.has_module())
                .then(|| "has no module, so retries and dead letters are unknown".into()),
        );
        let on_screen = lock(&self.on_screen).clone();
        let due = self.due(listed, &on_screen);
        let refusal = self.read_streams(node, &due)?;
        caveats.extend(
            refusal
                .iter()
                .map(|refusal| format!("has no rates: {}", refusal.cause)),
        );
        for group in self.groups.values_mut() {
            if refusal.is_some() {
                group.rates = Rates::default();
            }
            group.rate_history.push(group.rates);
            group.pending_history.push(group.pending.unwrap_or(0));
        }
        // The monitor lists a deleted group until its next pass, but `XINFO` no longer does.
        let exists = |group: &&Group| {
            self.streams
                .get(&group.id.stream)
                .is_none_or(|(read, _)| group.seen >= *read)
        };
        Ok(Snapshot {
            groups: self.groups.values().filter(exists).cloned().collect(),
            caveats,
        })
    }
}

impl GroupSampler {
    /// Those on the screen first, then those that have waited longest, and among new ones the worst.
    fn due(&mut self, mut listed: Vec<StreamId>, on_screen: &HashSet<StreamId>) -> Vec<StreamId> {
        let mut all = HashSet::new();
        listed.retain(|stream| all.insert(stream.clone()));
        self.streams.retain(|stream, _| all.contains(stream));
        let shown = all.intersection(on_screen).count();
        listed.retain(|stream| {
            let peers = if on_screen.contains(stream) {
                shown
            } else {
                all.len() - shown
            };
            let has_rested = |(at, cost): &(Instant, Duration)| {
                at.elapsed() >= cost.mul_f64(peers as f64 / STREAMS_SHARE)
            };
            self.streams.get(stream).is_none_or(has_rested)
        });
        listed.sort_by_cached_key(|stream| {
            (
                !on_screen.contains(stream),
                self.streams.get(stream).map(|(at, _)| *at),
            )
        });
        listed
    }

    /// Answers why they cannot be read, if so.
    fn read_streams(
        &mut self,
        node: &mut Node,
        due: &[StreamId],
    ) -> Result<Option<Problem>, Problem> {
        let mut spent = Duration::ZERO;
        let batches = due
            .chunk_by(|one, next| one.db == next.db)
            .flat_map(|same| same.chunks(STREAMS_PER_ROUND_TRIP));
        for batch in batches {
            node.select(batch[0].db)?;
            let both = |stream: &StreamId| {
                ["XINFO STREAM", "XINFO GROUPS"].map(|name| Request::new(name).word(&stream.key))
            };
            let replies = node.ask_all(&batch.iter().flat_map(both).collect::<Vec<_>>())?;
            for (id, pair) in batch.iter().zip(replies.chunks(2)) {
                match pair {
                    [Ok(stream), Ok(groups)] => spent += self.note(id, stream, groups),
                    [Err(problem), _] | [_, Err(problem)] if !has_gone(problem) => {
                        return Ok(Some(problem.clone()));
                    }
                    _ => spent += self.note(id, &Reply::Nil, &Reply::Nil),
                }
            }
            if spent >= MOST_PER_REFRESH {
                break;
            }
        }
        Ok(None)
    }

    fn note(&mut self, id: &StreamId, stream: &Reply, groups: &Reply) -> Duration {
        let started = Instant::now();
        for info in groups.records() {
            if let Some(group) = self.groups.get_mut(&GroupId {
                stream: id.clone(),
                group: info.name("name"),
            }) {
                group.read(stream.record(), info);
            }
        }
        let cost = cost_of(stream) + cost_of(groups);
        self.streams.insert(id.clone(), (started, cost));
        cost
    }
}
