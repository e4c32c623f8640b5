//! The figures and the findings of a stream.

mod group;

pub use group::GroupFigures;

use safestream_common::cost::{Amount, Costs, LAZYFREE_THRESHOLD, MOST_GROUPS, unlink_effort};
use safestream_common::fence::without_pads;
use safestream_common::finding::{Finding, Severity};
use safestream_common::freeing::{EvictionRisk, Freeing, STALL_WARNING_MS, can_evict};
use safestream_common::records::GroupInfo;

use super::reads::Stream;
use super::walk::find_group;
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Reply, Request};

pub struct StreamFigures {
    pub db: u64,
    pub key: Bytes,
    pub length: u64,
    pub group_count: u64,
    pub del_stall_ms: u64,
    pub eviction_risk: Option<EvictionRisk>,
    /// Those about the key, which each of its groups has too.
    pub findings: Vec<Finding>,
    pub groups: Vec<GroupFigures>,
    /// Why it has no figures: `too-many-groups` or `not-examined`.
    pub obstacle: Option<&'static str>,
}

pub fn del_stall_ms(node: &Node, stream: &Stream, groups: &[GroupInfo]) -> u64 {
    let has_xackdel = node.has_what_came_in(8, 2);
    let bytes = stream.length * stream.bytes_per_entry;
    Costs::of_server(has_xackdel).del_ms(Amount::of_stream(stream.length, bytes, groups))
}

/// A setting that the server will not tell gives no finding.
fn freeing(node: &mut Node, stream: &Stream, groups: &[GroupInfo]) -> Result<Freeing, Problem> {
    let life = node.ask_if_allowed(&Request::new("PTTL").word(&stream.key))?;
    let expires = life.is_some_and(|ms| ms.number().is_some());
    let has_limit = node
        .info("memory", "maxmemory")?
        .is_some_and(|limit| limit != "0");
    let policy = node.info("memory", "maxmemory_policy")?;
    let is_replica = node.is_replica;
    let mut is_off = |name| Ok::<_, Problem>(node.setting(name)?.as_deref() == Some("no"));
    let may_be_evicted = has_limit && policy.is_some_and(|policy| can_evict(&policy, expires));
    Ok(Freeing {
        is_in_place: unlink_effort(groups) + stream.tree_nodes <= LAZYFREE_THRESHOLD,
        is_replica,
        expires,
        is_padded_before_expiry: false,
        may_be_evicted,
        expiry_is_foreground: expires && is_off("lazyfree-lazy-expire")?,
        eviction_is_foreground: may_be_evicted && is_off("lazyfree-lazy-eviction")?,
        resync_is_foreground: is_replica && is_off("replica-lazy-flush")?,
    })
}

/// With the figures of its first `most_groups` groups.
pub fn survey_stream(
    node: &mut Node,
    key: &Bytes,
    most_groups: usize,
) -> Result<StreamFigures, Problem> {
    let stream = Stream::read(node, key)?;
    let mut figures = StreamFigures {
        length: stream.length,
        group_count: stream.group_count,
        ..StreamFigures::empty(node.db, key)
    };
    let groups = match stream.group_count {
        0 => Vec::new(),
        1..=MOST_GROUPS => stream.groups(node)?,
        _ => {
            return Ok(StreamFigures {
                obstacle: Some("too-many-groups"),
                ..figures
            });
        }
    };
    figures.del_stall_ms = del_stall_ms(node, &stream, &groups);
    if figures.del_stall_ms >= STALL_WARNING_MS {
        let freeing = freeing(node, &stream, &groups)?;
        (figures.findings, figures.eviction_risk) = (freeing.findings(), freeing.eviction_risk());
    }
    for info in without_pads(groups).into_iter().take(most_groups) {
        match GroupFigures::survey(node, &stream, info, &figures.findings) {
            Err(problem) if problem.is_missing_target() => {}
            group => figures.groups.push(group?),
        }
    }
    Ok(figures)
}

pub fn survey_group(node: &mut Node, key: &Bytes, group: &Bytes) -> Result<GroupFigures, Problem> {
    let stream = Stream::read(node, key)?;
    let info = find_group(node, &stream, &group.0, false)?;
    GroupFigures::survey(node, &stream, info, &[])
}

/// Leaves out the keys that have gone since they were listed, and those that the user may not read.
pub fn survey_each(
    node: &mut Node,
    keys: &[Bytes],
    mut take: impl FnMut(StreamFigures),
) -> Result<(), Problem> {
    for key in keys {
        match survey_stream(node, key, usize::MAX) {
            Ok(figures) => take(figures),
            Err(problem) => match problem.code.as_deref() {
                _ if problem.is_missing_target() || problem.is_key_forbidden() => {}
                Some("WRONGTYPE") => {}
                Some("ASK" | "MOVED" | "TRYAGAIN" | "CLUSTERDOWN") => take(StreamFigures {
                    obstacle: Some("not-examined"),
                    ..StreamFigures::empty(node.db, key)
                }),
                _ => return Err(problem),
            },
        }
    }
    Ok(())
}

impl StreamFigures {
    fn empty(db: u64, key: &Bytes) -> Self {
        Self {
            db,
            key: key.clone(),
            length: 0,
            group_count: 0,
            del_stall_ms: 0,
            eviction_risk: None,
            findings: Vec::new(),
            groups: Vec::new(),
            obstacle: None,
        }
    }

    pub fn severity(&self, group: &GroupFigures) -> Severity {
        Severity::of(
            &group.findings,
            self.del_stall_ms,
            group.info.pending,
            group.waiting.least,
        )
    }

    /// With the fields of `STREAM.AUDIT` and `STREAM.OVERVIEW` that can be known.
    pub fn row(&self, group: &GroupFigures) -> Reply {
        let codes = group.findings.iter().map(|finding| finding.code());
        let codes = (group
            .is_fenced()
            .then_some("deletion-unfinished")
            .into_iter())
        .chain(codes);
        let detail = group
            .is_fenced()
            .then_some("it gets no deliveries; `safestream doctor` says how to go on or undo");
        Reply::of_fields([
            ("db", self.db.into()),
            ("key", self.key.0[..].into()),
            ("group", group.info.name[..].into()),
            ("length", self.length.into()),
            ("pending", group.info.pending.into()),
            ("consumer-count", group.info.consumers.into()),
            ("del-stall-estimate-ms", self.del_stall_ms.into()),
            ("findings", Reply::List(codes.map(Reply::from).collect())),
            ("undelivered", group.undelivered.into()),
            ("oldest-age-ms", group.oldest_age_ms.into()),
            ("detail", detail.into()),
        ])
    }

    pub fn rows(&self) -> Vec<Reply> {
        let of_obstacle = |code: &str| {
            Reply::of_fields([
                ("key", self.key.0[..].into()),
                ("findings", Reply::List(vec![code.into()])),
            ])
        };
        (self.groups.iter().map(|group| self.row(group)))
            .chain(self.obstacle.map(of_obstacle))
            .collect()
    }
}
