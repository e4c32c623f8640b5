//! Keeps the figures of every group, for `top` and the exporter, at a small share of the server's time.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::reads::streams;
use super::survey::{GroupFigures, StreamFigures, survey_each};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Reply, Request};

/// The default of the module's `metrics-max-groups`.
const MOST_GROUPS_SHOWN: usize = 1000;
const LEAST_REST: Duration = Duration::from_secs(2);
/// Each rests this many times as long as it took. A scan keeps the server busy, and a survey mostly
/// waits for the network.
const SCAN_REST_FACTOR: u32 = 100;
const SURVEY_REST_FACTOR: u32 = 20;

type KeysByDb = Vec<(u64, Vec<Bytes>)>;

pub struct Pass {
    pub streams: Vec<StreamFigures>,
    pub ended: Instant,
}

#[derive(Clone, Default)]
pub struct Monitor {
    /// Each with the time at which it is made again.
    keys: Option<(KeysByDb, Instant)>,
    pass: Option<(Arc<Pass>, Instant)>,
}

fn due_after(started: Instant, factor: u32) -> Instant {
    Instant::now() + LEAST_REST.max(started.elapsed() * factor)
}

impl Monitor {
    pub fn latest(&mut self, node: &mut Node, db: Option<u64>) -> Result<Arc<Pass>, Problem> {
        if let Some((pass, _)) = self.pass.as_ref().filter(|(_, due)| Instant::now() < *due) {
            // Old figures must not hide that the node has gone.
            node.ask_if_allowed(&Request::new("PING"))?;
            return Ok(pass.clone());
        }
        if self
            .keys
            .as_ref()
            .is_none_or(|(_, due)| Instant::now() >= *due)
        {
            let (started, mut keys) = (Instant::now(), Vec::new());
            for db in node.databases(db)? {
                node.select(db)?;
                keys.push((db, streams(node, None)?));
            }
            self.keys = Some((keys, due_after(started, SCAN_REST_FACTOR)));
        }
        let (started, mut streams) = (Instant::now(), Vec::new());
        for (db, keys) in self.keys.iter().flat_map(|(keys, _)| keys) {
            node.select(*db)?;
            survey_each(node, keys, |stream| streams.push(stream))?;
        }
        streams.retain(|stream| !stream.groups.is_empty() || stream.obstacle.is_some());
        let pass = Arc::new(Pass {
            streams,
            ended: Instant::now(),
        });
        self.pass = Some((pass.clone(), due_after(started, SURVEY_REST_FACTOR)));
        Ok(pass)
    }
}

impl Pass {
    pub fn groups(&self) -> impl Iterator<Item = (&StreamFigures, &GroupFigures)> {
        (self.streams.iter())
            .flat_map(|stream| stream.groups.iter().map(move |group| (stream, group)))
    }

    /// The worst first, and how many are left out.
    pub fn worst(&self) -> (Vec<(&StreamFigures, &GroupFigures)>, u64) {
        let mut groups = Vec::from_iter(self.groups());
        groups.sort_by_key(|(stream, group)| Reverse(stream.severity(group)));
        let omitted = groups.len().saturating_sub(MOST_GROUPS_SHOWN);
        groups.truncate(MOST_GROUPS_SHOWN);
        (groups, omitted as u64)
    }

    pub fn streams_with_too_many_groups(&self) -> u64 {
        self.streams
            .iter()
            .filter(|stream| stream.obstacle == Some("too-many-groups"))
            .count() as u64
    }

    /// As `STREAM.OVERVIEW`.
    pub fn overview(&self) -> Reply {
        let (worst, omitted) = self.worst();
        let rows = worst.into_iter().map(|(stream, group)| stream.row(group));
        Reply::of_fields([
            ("groups", Reply::List(rows.collect())),
            ("groups-omitted", omitted.into()),
            (
                "streams-with-too-many-groups",
                self.streams_with_too_many_groups().into(),
            ),
            ("complete", 1.into()),
        ])
    }
}
