//! Listings of groups with `CURSOR`. They follow the server's `SCAN`, so they keep no state between pages and
//! have the same promise: a group that is there throughout comes at least once.

use super::NameHash;
use crate::base::error::{Error, Result, refuse};
use crate::base::pace::Deadline;
use crate::base::text::{parse_number, shown};
use crate::base::value::{Bytes, Value};
use crate::host::Host;
use crate::work::Query;
use std::collections::BTreeMap;

/// A page is sent in one step, so it has no more than this whatever `COUNT` says.
const MOST_RECORDS: usize = 1000;
const KEYS_PER_BATCH: &[u8] = b"64";
/// Among millions of other keys, a page ends short before its client gives up on it.
const MOST_BATCHES: usize = 500;

/// What a listing shows of the keys that the scan finds.
pub trait Listed {
    /// A group that may get a record. Making the record is the costly part, and has a step of its own.
    type Candidate;

    fn candidates(&self, host: &dyn Host, key: &[u8]) -> Vec<Self::Candidate>;
    /// The names of its stream and its group.
    fn names(candidate: &Self::Candidate) -> [&[u8]; 2];
    fn record(&self, host: &dyn Host, candidate: &Self::Candidate) -> Option<Value>;
}

/// A page can end within a batch of `SCAN`, whose groups are taken in the order of their ranks.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    scan: u64,
    /// Where that batch ended, and the first rank that is still to come.
    within: Option<(u64, u64)>,
}

impl Cursor {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let numbers: Option<Vec<_>> = text
            .splitn(4, |&byte| byte == b'-')
            .map(parse_number)
            .collect();
        match numbers.as_deref() {
            Some(&[scan]) => Ok(Self { scan, within: None }),
            Some(&[scan, end, rank]) => Ok(Self {
                scan,
                within: Some((end, rank)),
            }),
            _ => Err(Error::new(format!(
                "CURSOR must be 0, or what the last page answered, not {}",
                shown(text)
            ))),
        }
    }
}

fn rank([key, group]: [&[u8]; 2]) -> u64 {
    NameHash::of(key).0 ^ NameHash::of(group).0.rotate_left(17)
}

struct Batch<Candidate> {
    end: u64,
    keys: Vec<Bytes>,
    candidates: BTreeMap<u64, Vec<Candidate>>,
}

pub struct Page<L: Listed> {
    listed: L,
    cursor: Cursor,
    count: usize,
    batch: Option<Batch<L::Candidate>>,
    batches: usize,
    records: Vec<Value>,
}

impl<L: Listed> Page<L> {
    pub fn new(listed: L, cursor: Cursor, count: usize) -> Self {
        Self {
            listed,
            cursor,
            count: count.min(MOST_RECORDS),
            batch: None,
            batches: 0,
            records: Vec::new(),
        }
    }

    fn scan(&mut self, host: &dyn Host) -> Result<Batch<L::Candidate>> {
        self.batches += 1;
        let reply = host.read(
            c"SCAN",
            &[
                self.cursor.scan.to_string().as_bytes(),
                b"COUNT",
                KEYS_PER_BATCH,
            ],
        )?;
        let mut reader = reply.reader();
        reader.array()?;
        let end = parse_number(reader.bytes()?).unwrap_or(0);
        // A batch that ends elsewhere now has other keys, so none of it may be left out.
        self.cursor
            .within
            .take_if(|(earlier_end, _)| *earlier_end != end);
        let keys = reader.strings()?.into_iter().map(<[u8]>::to_vec).collect();
        Ok(Batch {
            end,
            keys,
            candidates: Default::default(),
        })
    }

    fn answer(&mut self, next: String) -> Result<Option<Value>> {
        Ok(Some(Value::Array(vec![
            next.as_str().into(),
            Value::Array(std::mem::take(&mut self.records)),
        ])))
    }
}

impl<L: Listed> Query for Page<L> {
    fn step(&mut self, host: &dyn Host, _deadline: Deadline) -> Result<Option<Value>> {
        let mut batch = match self.batch.take() {
            Some(batch) => batch,
            None => self.scan(host)?,
        };
        let is_full = self.records.len() >= self.count;
        if let Some(key) = batch.keys.pop() {
            let first_rank = self.cursor.within.map_or(0, |(_, rank)| rank);
            for candidate in self.listed.candidates(host, &key) {
                let rank = rank(L::names(&candidate));
                if rank >= first_rank {
                    batch.candidates.entry(rank).or_default().push(candidate);
                }
            }
        } else if let Some((rank, candidates)) = batch.candidates.pop_first() {
            if is_full {
                return self.answer(format!("{}-{}-{rank}", self.cursor.scan, batch.end));
            }
            self.records.extend(
                candidates
                    .iter()
                    .filter_map(|candidate| self.listed.record(host, candidate)),
            );
        } else if is_full || batch.end == 0 || self.batches >= MOST_BATCHES {
            return self.answer(batch.end.to_string());
        } else {
            self.cursor = Cursor {
                scan: batch.end,
                within: None,
            };
            return Ok(None);
        }
        self.batch = Some(batch);
        Ok(None)
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        refuse!(
            "this page has to wait, which it cannot in MULTI or a script; send the command by itself"
        )
    }
}
