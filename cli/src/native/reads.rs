//! The native reads of a stream, each with a bounded cost.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use safestream_common::cost::{MOST_CONSUMERS, MOST_GROUPS};
use safestream_common::fence::{Label, is_fenced};
use safestream_common::id::Id;
use safestream_common::records::{ConsumerInfo, GroupInfo, Row};

use super::pace::Pace;
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Reply, Request};

/// The names of the selected database's streams.
pub fn streams(node: &mut Node, pattern: Option<&Bytes>) -> Result<Vec<Bytes>, Problem> {
    // A plain name needs no scan, which takes long among millions of keys, and which some proxies lack.
    if let Some(key) =
        pattern.filter(|pattern| !pattern.0.iter().any(|byte| b"*?[\\".contains(byte)))
    {
        let is_here = node.ask(&Request::new("XLEN").word(key));
        return match is_here {
            Err(problem) if problem.code.as_deref() == Some("MOVED") => Ok(Vec::new()),
            _ => Ok(vec![key.clone()]),
        };
    }
    let (mut keys, mut pace, mut cursor) = (BTreeSet::new(), Pace::default(), "0".to_owned());
    loop {
        let request = Request::new("SCAN")
            .word(&cursor)
            .option("MATCH", pattern)
            .words(["TYPE", "stream", "COUNT"])
            .word(pace.next(node));
        let page = node.ask(&request).map_err(|mut problem| {
            if problem.is_forbidden() || problem.is_unknown_command() {
                problem.cause = "refuses SCAN, which finds the streams; `status --match` and `doctor` work without it, given a stream's whole name".into();
            }
            problem
        })?;
        keys.extend(
            page.item(1)
                .items()
                .iter()
                .filter_map(Reply::bytes)
                .cloned(),
        );
        match page.item(0).text().filter(|next| next != "0") {
            Some(next) => cursor = next,
            None => return Ok(Vec::from_iter(keys)),
        }
    }
}

/// A stream as `XINFO STREAM` showed it.
#[derive(Clone)]
pub struct Stream {
    pub key: Bytes,
    pub length: u64,
    pub group_count: u64,
    pub tree_nodes: u64,
    /// Of its entries.
    pub span: Option<RangeInclusive<Id>>,
    pub last_generated: Id,
    /// The mean size of its first and its last entry.
    pub bytes_per_entry: u64,
}

impl Stream {
    pub fn read(node: &mut Node, key: &Bytes) -> Result<Self, Problem> {
        let reply = node.ask(&Request::new("XINFO STREAM").word(key))?;
        let info = reply.record();
        let (first, last) = (info.get("first-entry"), info.get("last-entry"));
        Ok(Self {
            key: key.clone(),
            length: info.number("length").unwrap_or(0),
            group_count: info.number("groups").unwrap_or(0),
            tree_nodes: info.number("radix-tree-nodes").unwrap_or(0),
            span: (first.item(0).id().zip(last.item(0).id())).map(|(first, last)| first..=last),
            last_generated: info.get("last-generated-id").id().unwrap_or(Id::MAX),
            bytes_per_entry: (first.size().0 + last.size().0) as u64 / 2,
        })
    }

    pub fn has_too_many_groups(&self) -> bool {
        self.group_count > MOST_GROUPS
    }

    pub fn first(&self) -> Option<Id> {
        self.span.as_ref().map(|span| *span.start())
    }

    /// The caller has looked at `group_count`.
    pub fn groups(&self, node: &mut Node) -> Result<Vec<GroupInfo>, Problem> {
        let reply = node.ask(&Request::new("XINFO GROUPS").word(&self.key))?;
        let groups = reply.records().map(|group| GroupInfo {
            name: group.name("name").0,
            consumers: group.number("consumers").unwrap_or(0),
            pending: group.number("pending").unwrap_or(0),
            position: group.get("last-delivered-id").id().unwrap_or_default(),
            entries_read: group.number("entries-read"),
            lag: group.number("lag"),
            unknown_field: None,
        });
        Ok(groups.collect())
    }

    /// The caller has looked at their number.
    pub fn consumers(
        &self,
        node: &mut Node,
        group: &GroupInfo,
    ) -> Result<Vec<ConsumerInfo>, Problem> {
        if group.consumers == 0 {
            return Ok(Vec::new());
        }
        let reply = node.ask(
            &Request::new("XINFO CONSUMERS")
                .word(&self.key)
                .word(&group.name[..]),
        )?;
        let consumers = reply.records().map(|consumer| ConsumerInfo {
            name: consumer.name("name").0,
            pending: consumer.number("pending").unwrap_or(0),
            idle_ms: consumer.number("idle").unwrap_or(0),
        });
        Ok(consumers.collect())
    }

    /// Where a group was before its deletion began.
    pub fn fence_label(
        &self,
        node: &mut Node,
        group: &GroupInfo,
    ) -> Result<Option<Label>, Problem> {
        // The label itself may be the one consumer over the limit.
        match is_fenced(group) && group.consumers <= MOST_CONSUMERS + 1 {
            true => Ok(Label::among(&self.consumers(node, group)?)),
            false => Ok(None),
        }
    }

    /// Without `IDLE`, with which the server would search the whole list.
    pub fn pending_request(&self, group: &[u8], ids: RangeInclusive<Id>, count: u64) -> Request {
        Request::new("XPENDING")
            .word(&self.key)
            .word(group)
            .words([ids.start(), ids.end()])
            .word(count)
    }
}

/// Of an `XPENDING` reply.
pub fn rows_of(reply: &Reply) -> Vec<Row<'_>> {
    let rows = reply.items().iter().filter_map(|row| {
        Some(Row {
            id: row.item(0).id()?,
            id_text: &row.item(0).bytes()?.0,
            consumer: &row.item(1).bytes()?.0,
            idle_ms: row.item(2).number(),
            // Before Redis 8.8 a count that has wrapped is negative.
            deliveries: row.item(3).number().unwrap_or(Row::FATAL),
        })
    });
    rows.collect()
}
