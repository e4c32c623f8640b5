//! Streams with one group each, and as much of the native commands as delivery uses.

use crate::base::id::Id;
use crate::base::text::parse_number;
use crate::base::value::{Bytes, Strings};
use crate::host::{Direction, Entry, EntryVisitor};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

#[derive(Clone, Debug)]
pub struct Pending {
    pub owner: Bytes,
    pub delivered_ms: u64,
    pub deliveries: u64,
}

#[derive(Default)]
pub struct FakeStream {
    pub entries: BTreeMap<Id, Vec<Bytes>>,
    pub pending: BTreeMap<Id, Pending>,
    /// How many rows `XPENDING` has answered.
    pub rows_read: usize,
    last_id: Id,
    position: Id,
}

pub fn bulk(bytes: &[u8]) -> Bytes {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

pub fn list(items: impl IntoIterator<Item = Bytes>) -> Bytes {
    let items: Vec<_> = items.into_iter().collect();
    [format!("*{}\r\n", items.len()).into_bytes(), items.concat()].concat()
}

fn integer(number: u64) -> Bytes {
    format!(":{number}\r\n").into_bytes()
}

fn id(text: &[u8]) -> Id {
    Id::parse(text).unwrap()
}

/// `None` for any other command, or for a key that is no stream.
pub fn run(
    streams: &mut BTreeMap<Bytes, FakeStream>,
    now_ms: u64,
    command: &[u8],
    args: &[&[u8]],
) -> Option<Bytes> {
    let key = match command {
        b"XINFO" => args[1],
        b"XREADGROUP" => args[args.len() - 2],
        _ => args.first()?,
    };
    let stream = streams.get_mut(key)?;
    Some(match (command, args) {
        (b"XADD", [_, _, fields @ ..]) => {
            stream.last_id = Id::new(stream.last_id.ms + 1, 0);
            stream.entries.insert(
                stream.last_id,
                fields.iter().map(|field| field.to_vec()).collect(),
            );
            bulk(&stream.last_id.text())
        }
        (b"XINFO", [b"STREAM", _]) => list([bulk(b"groups"), integer(1)]),
        (b"XINFO", [b"GROUPS", _]) => list([list([
            bulk(b"name"),
            bulk(b"g"),
            bulk(b"pending"),
            integer(stream.pending.len() as u64),
        ])]),
        (b"XPENDING", [_, _]) => {
            list([integer(stream.pending.len() as u64), bulk(b"0"), bulk(b"0")])
        }
        (b"XPENDING", [_, _, first, last, count]) => {
            let rows = stream
                .pending
                .range(id(first)..=id(last))
                .take(parse_number(count)? as usize);
            stream.rows_read += rows.clone().count();
            list(rows.map(|(id, row)| {
                list([
                    bulk(&id.text()),
                    bulk(&row.owner),
                    integer(now_ms - row.delivered_ms),
                    integer(row.deliveries),
                ])
            }))
        }
        (b"XACK", [_, _, ids @ ..]) => integer(
            ids.iter()
                .filter_map(|text| stream.pending.remove(&id(text)))
                .count() as u64,
        ),
        (b"XCLAIM", [_, _, owner, _, rest @ .., b"JUSTID"]) => {
            let (ids, count) = match rest {
                [ids @ .., b"RETRYCOUNT", count] => (ids, parse_number(count)),
                ids => (ids, None),
            };
            for claimed in ids.iter().map(|text| id(text)) {
                assert!(
                    stream.entries.contains_key(&claimed),
                    "the server would drop the orphan {claimed}"
                );
                let row = stream.pending.get_mut(&claimed)?;
                *row = Pending {
                    owner: owner.to_vec(),
                    delivered_ms: now_ms,
                    deliveries: count.unwrap_or(row.deliveries),
                };
            }
            list([])
        }
        (b"XREADGROUP", [_, _, consumer, b"COUNT", count, .., b">"]) => {
            stream.read_new(key, consumer, parse_number(count)? as usize, now_ms)
        }
        (b"XREADGROUP", _) => list([]),
        _ => return None,
    })
}

impl FakeStream {
    pub fn undelivered(&self) -> usize {
        self.entries
            .keys()
            .rev()
            .take_while(|&&id| id > self.position)
            .count()
    }

    fn read_new(&mut self, key: &[u8], consumer: &[u8], count: usize, now_ms: u64) -> Bytes {
        let mut entries = Vec::new();
        for (&id, fields) in self
            .entries
            .range(self.position.next().unwrap()..)
            .take(count)
        {
            self.pending.insert(
                id,
                Pending {
                    owner: consumer.to_vec(),
                    delivered_ms: now_ms,
                    deliveries: 1,
                },
            );
            self.position = id;
            entries.push(list([
                bulk(&id.text()),
                list(fields.iter().map(|field| bulk(field))),
            ]));
        }
        list((!entries.is_empty()).then(|| list([bulk(key), list(entries)])))
    }

    pub fn visit(&self, ids: RangeInclusive<Id>, direction: Direction, visit: &mut EntryVisitor) {
        let first = self.entries.keys().next();
        assert!(
            direction == Direction::OldestFirst || first.is_none_or(|first| first <= ids.end()),
            "a real server would pass every entry"
        );
        let mut entries = self.entries.range(ids).map(|(&id, fields)| FakeEntry {
            id,
            fields,
            read: 0,
        });
        let _ = match direction {
            Direction::OldestFirst => entries.try_for_each(|mut entry| visit(&mut entry)),
            Direction::NewestFirst => entries.rev().try_for_each(|mut entry| visit(&mut entry)),
        };
    }
}

struct FakeEntry<'a> {
    id: Id,
    fields: &'a [Bytes],
    read: usize,
}

impl Entry for FakeEntry<'_> {
    fn id(&self) -> Id {
        self.id
    }

    fn field_count(&self) -> usize {
        self.fields.len() / 2
    }

    fn payload_bytes(&mut self) -> usize {
        self.fields[self.read..].iter().map(Vec::len).sum()
    }

    fn read_fields(&mut self, pairs: usize, into: &mut Strings) {
        for field in self.fields[self.read..]
            .iter()
            .take(pairs.saturating_mul(2))
        {
            into.push(field);
            self.read += 1;
        }
    }
}
