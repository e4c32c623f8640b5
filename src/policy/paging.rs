//! `STREAM.POLICY LIST … CURSOR`. It follows the server's `SCAN`, so it keeps no state between pages and
//! has the same promise: a policy that is there throughout comes at least once.

use super::listing::{Candidate, Selection, refuse_to_wait};
use crate::base::error::{Error, Result};
use crate::base::pace::Deadline;
use crate::base::text::{parse_number, shown};
use crate::base::value::{Bytes, Value};
use crate::catalog::NameHash;
use crate::host::Host;
use crate::work::Query;

/// A page is sent in one step, so it has no more than this whatever `COUNT` says.
const MOST_RECORDS: usize = 1000;
const KEYS_PER_BATCH: &[u8] = b"64";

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

fn rank(candidate: &Candidate) -> u64 {
    let (key, group) = (
        NameHash::of(&candidate.target.key),
        NameHash::of(&candidate.target.group),
    );
    key.0 ^ group.0.rotate_left(17)
}

struct Batch {
    end: u64,
    keys: Vec<Bytes>,
    candidates: std::collections::BTreeMap<u64, Vec<Candidate>>,
}

pub struct Page {
    selection: Selection,
    cursor: Cursor,
    count: usize,
    batch: Option<Batch>,
    records: Vec<Value>,
}

impl Page {
    pub fn new(selection: Selection, cursor: Cursor, count: usize) -> Self {
        Self {
            selection,
            cursor,
            count: count.min(MOST_RECORDS),
            batch: None,
            records: Vec::new(),
        }
    }

    fn scan(&mut self, host: &dyn Host) -> Result<Batch> {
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

impl Query for Page {
    fn step(&mut self, host: &dyn Host, _deadline: Deadline) -> Result<Option<Value>> {
        let mut batch = match self.batch.take() {
            Some(batch) => batch,
            None => self.scan(host)?,
        };
        let is_full = self.records.len() >= self.count;
        if let Some(key) = batch.keys.pop() {
            let first_rank = self.cursor.within.map_or(0, |(_, rank)| rank);
            for candidate in self.selection.candidates(host, &key) {
                if rank(&candidate) >= first_rank {
                    batch
                        .candidates
                        .entry(rank(&candidate))
                        .or_default()
                        .push(candidate);
                }
            }
        } else if let Some((rank, candidates)) = batch.candidates.pop_first() {
            if is_full {
                return self.answer(format!("{}-{}-{rank}", self.cursor.scan, batch.end));
            }
            self.records.extend(
                candidates
                    .iter()
                    .filter_map(|candidate| self.selection.record(host, candidate)),
            );
        } else if is_full || batch.end == 0 {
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
        refuse_to_wait()
    }
}
