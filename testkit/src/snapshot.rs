//! A stream's whole state in a form that can be compared. `DEBUG DIGEST` ignores groups.

use crate::{Arg, Client, Id, Reply, call};

/// What a primary, its replica and a restarted server must agree on.
///
/// It leaves out times, read counters and the tree's shape, in which they may differ.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub last_id: Id,
    /// Each ID with its flat list of fields.
    pub entries: Vec<(Id, Reply)>,
    pub groups: Vec<GroupSnapshot>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupSnapshot {
    pub name: Reply,
    pub last_delivered: Id,
    pub pending: Vec<PendingSnapshot>,
    pub consumers: Vec<Reply>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PendingSnapshot {
    pub id: Id,
    pub owner: Reply,
    pub deliveries: i64,
}

impl Client {
    /// All of `XINFO STREAM FULL`, times included: for showing that nothing changed on one server.
    #[track_caller]
    pub fn stream_full(&mut self, key: impl Arg) -> Reply {
        call!(self, "XINFO", "STREAM", key, "FULL", "COUNT", 0)
    }

    /// The stream's state, or `None` if there is no such key.
    #[track_caller]
    pub fn snapshot(&mut self, key: impl Arg) -> Option<Snapshot> {
        if call!(self, "EXISTS", key) == 0 {
            return None;
        }
        let stream = self.stream_full(key);
        Some(Snapshot {
            last_id: stream["last-generated-id"].id(),
            entries: each(&stream["entries"], |entry| {
                (entry[0].id(), entry[1].clone())
            }),
            groups: each(&stream["groups"], |group| GroupSnapshot {
                name: group["name"].clone(),
                last_delivered: group["last-delivered-id"].id(),
                pending: each(&group["pending"], |row| PendingSnapshot {
                    id: row[0].id(),
                    owner: row[1].clone(),
                    deliveries: row[3].int(),
                }),
                consumers: each(&group["consumers"], |consumer| consumer["name"].clone()),
            }),
        })
    }

    /// The length of a group's pending list.
    #[track_caller]
    pub fn pending(&mut self, key: impl Arg, group: impl Arg) -> i64 {
        call!(self, "XPENDING", key, group)[0].int()
    }
}

fn each<T>(array: &Reply, read: impl Fn(&Reply) -> T) -> Vec<T> {
    array.items().iter().map(read).collect()
}
