//! Seeded traffic that two streams get alike, and the state in which they must then agree.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use testkit::{Client, Command, Id, Reply, call, cmd, now_ms};

use crate::support::queue::HOUR_MS;

pub const GROUPS: [&[u8]; 4] = [b"g", b"", b"audit", b"\xff\r\n z"];
const CONSUMERS: [&[u8]; 4] = [b"alice", b"", b"FORCE", b"\0\n"];
/// What a rebuild does not keep: the layout in memory, and when consumers were seen.
const UNKEPT: [&str; 4] = [
    "radix-tree-keys",
    "radix-tree-nodes",
    "seen-time",
    "active-time",
];

/// All of `XINFO STREAM FULL` that a rebuild must keep.
pub fn kept_state(client: &mut Client, key: &str) -> Reply {
    without_unkept(client.stream_full(key))
}

fn without_unkept(reply: Reply) -> Reply {
    let Reply::Array(items) = reply else {
        return reply;
    };
    let (mut kept, mut items) = (Vec::new(), items.into_iter());
    while let Some(item) = items.next() {
        match UNKEPT.iter().any(|name| item == *name) {
            true => drop(items.next()),
            false => kept.push(without_unkept(item)),
        }
    }
    Reply::Array(kept)
}

pub struct Traffic {
    pub random: SmallRng,
    /// The stream that is rebuilt, and its twin for the native commands.
    pub keys: [String; 2],
    /// The groups that get commands.
    pub groups: Vec<&'static [u8]>,
    /// The share of the commands that cut the stream short.
    pub trims: f64,
    /// How many more steps may delete entries.
    pub deletions_left: u64,
    last: Id,
    has_xnack: bool,
    began_ms: u64,
}

impl Traffic {
    pub fn new(client: &mut Client, seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut traffic = Self {
            keys: ["ours", "twin"].map(|name| format!("{{b}}{name}-{seed}")),
            groups: GROUPS[..random.random_range(1..=GROUPS.len())].to_vec(),
            trims: *[0.0, 0.05, 0.2].choose(&mut random).expect("a share"),
            deletions_left: u64::MAX,
            random,
            last: Id::new(1, 0),
            has_xnack: client.has_xnack(),
            began_ms: now_ms(),
        };
        for group in traffic.groups.clone() {
            traffic.both(client, |key| {
                cmd!("XGROUP", "CREATE", key, group, 0, "MKSTREAM")
            });
        }
        traffic
    }

    /// Answers the twin's reply.
    fn both(&mut self, client: &mut Client, command: impl Fn(&str) -> Command) -> Reply {
        client
            .pipeline(self.keys.iter().map(|key| command(key)))
            .remove(1)
    }

    pub fn add(&mut self, client: &mut Client, count: u64) {
        let mut commands = Vec::new();
        for _ in 0..count {
            self.last = match self.random.random_range(0..3) {
                0 => Id::new(self.last.ms, self.last.seq + 1),
                _ => Id::new(self.last.ms + 1, 0),
            };
            let values = ["", "7", "-007", "same", &"long".repeat(40)].map(String::from);
            let fields: Vec<_> = (0..2 * self.random.random_range(1..4))
                .map(|_| values.choose(&mut self.random).expect("a value").clone())
                .collect();
            commands.extend(
                self.keys
                    .iter()
                    .map(|key| cmd!("XADD", key, self.last, fields)),
            );
        }
        client.pipeline(commands);
    }

    /// One command of any kind.
    pub fn step(&mut self, client: &mut Client) {
        let length = call!(client, "XLEN", self.keys[1]).int();
        if self.random.random_bool(self.trims) {
            let kept = (length - self.random.random_range(1..=12)).max(0);
            self.both(client, |key| cmd!("XTRIM", key, "MAXLEN", kept));
            return;
        }
        let count = self.random.random_range(1..=6);
        match self.random.random_range(0..10) {
            0..=2 => self.add(client, count),
            3 if self.deletions_left > 0 => {
                self.deletions_left -= 1;
                // The first entry, the last, or any.
                let ms = *[0, self.last.ms, self.random.random_range(0..=self.last.ms)]
                    .choose(&mut self.random)
                    .expect("a time");
                for entry in call!(client, "XRANGE", self.keys[1], ms, "+", "COUNT", count).items()
                {
                    self.both(client, |key| cmd!("XDEL", key, entry[0]));
                }
            }
            _ if self.groups.is_empty() => {}
            _ => self.step_of_group(client, count),
        }
    }

    fn step_of_group(&mut self, client: &mut Client, count: u64) {
        let group = *self.groups.choose(&mut self.random).expect("a group");
        let consumer = *CONSUMERS.choose(&mut self.random).expect("a consumer");
        let pending = call!(client, "XPENDING", self.keys[1], group, "-", "+", 1000);
        let id = pending
            .items()
            .choose(&mut self.random)
            .map(|row| row[0].id());
        match (self.random.random_range(0..8), id) {
            (0, _) => drop(self.both(client, |key| {
                cmd!(
                    "XGROUP",
                    "CREATECONSUMER",
                    key,
                    group,
                    format!("idle-{count}")
                )
            })),
            (1 | 2, Some(id)) => drop(self.both(client, |key| cmd!("XACK", key, group, id))),
            (3, Some(id)) => {
                self.introduce(client, group, consumer);
                self.claim(client, group, consumer, id);
            }
            (4, Some(id)) if self.has_xnack => {
                let mode = ["SILENT", "FAIL", "FATAL"][count as usize % 3];
                self.both(client, |key| cmd!("XNACK", key, group, mode, "IDS", 1, id));
            }
            _ if pending.items().len() > 40 => {
                self.both(client, |key| cmd!("XACK", key, group, pending[0][0]));
            }
            _ => {
                self.introduce(client, group, consumer);
                let read = self.both(client, |key| {
                    cmd!(
                        "XREADGROUP",
                        "GROUP",
                        group,
                        consumer,
                        "COUNT",
                        count,
                        "STREAMS",
                        key,
                        ">"
                    )
                });
                // The two reads came at different times.
                for entry in if read.is_nil() {
                    &[]
                } else {
                    read[0][1].items()
                } {
                    self.claim(client, group, consumer, entry[0].id());
                }
            }
        }
    }

    /// From Redis 7.2 a read that finds nothing, or a claim of a deleted entry, creates its consumer
    /// and tells no replica.
    fn introduce(&mut self, client: &mut Client, group: &[u8], consumer: &[u8]) {
        self.both(client, |key| {
            cmd!("XGROUP", "CREATECONSUMER", key, group, consumer)
        });
    }

    fn claim(&mut self, client: &mut Client, group: &[u8], consumer: &[u8], id: Id) {
        let time = self.began_ms
            - *[1, 2, HOUR_MS, self.random.random_range(1..HOUR_MS)]
                .choose(&mut self.random)
                .expect("a time");
        let deliveries = *[0, 1, 1, 7, i64::MAX]
            .choose(&mut self.random)
            .expect("a count");
        self.both(client, |key| {
            cmd!(
                "XCLAIM",
                key,
                group,
                consumer,
                0,
                id,
                "TIME",
                time,
                "RETRYCOUNT",
                deliveries,
                "JUSTID"
            )
        });
    }
}
