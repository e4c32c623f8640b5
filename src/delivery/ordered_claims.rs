//! The application's own claims under `ORDERBY`. They run natively, with arguments that keep them from
//! the entries that wait for their turn, and from deleted ones, which a claim would settle.

use super::look::Leases;
use super::ordering::update_lines;
use crate::base::args::parse_id;
use crate::base::error::Result;
use crate::base::text::parse_integer;
use crate::base::value::{Bytes, Value};
use crate::lease::is_own_consumer;
use crate::stream::{Id, Row, Walk, examined_per_call, read_rows};

/// No entry has this ID.
const NO_ENTRY: &[u8] = b"0-0";
const OPTIONS: [&str; 6] = ["IDLE", "TIME", "RETRYCOUNT", "FORCE", "JUSTID", "LASTID"];
const DEFAULT_COUNT: i64 = 100;
/// The place of `XCLAIM`'s first ID, and of `XAUTOCLAIM`'s start.
const START: usize = 4;

pub enum Narrowed {
    Args(Vec<Bytes>),
    /// There is nothing to claim so far, but more to look at.
    Reply(Value),
}

impl Leases<'_> {
    fn is_off_limits(&self, row: &Row, claimer: &[u8]) -> bool {
        ((row.owner() != Some(claimer) || is_own_consumer(claimer))
            && self.classifier.must_wait(row))
            || self.group.stream.first_in(row.id..=row.id).is_none()
    }

    pub(super) fn narrow_claim(&self, args: &[&[u8]]) -> Result<Narrowed> {
        update_lines(self.state, self.group, false);
        let mut narrowed = Vec::from_iter(args.iter().map(|arg| arg.to_vec()));
        for word in &mut narrowed[START..] {
            if OPTIONS
                .iter()
                .any(|option| word.eq_ignore_ascii_case(option.as_bytes()))
            {
                break;
            }
            let id = parse_id("XCLAIM", word)?;
            // `FORCE` would make one that is not pending so, whoever has its turn.
            let is_barred = |rows: &[Row]| rows.iter().all(|row| self.is_off_limits(row, args[2]));
            if self.group.peek(id..=id, 1, None, is_barred)? {
                *word = NO_ENTRY.to_vec();
            }
        }
        Ok(Narrowed::Args(narrowed))
    }

    /// The server claims from `start` until it has `COUNT` entries, so it is given one run that it may take whole.
    /// Arguments that it will refuse stay as they are.
    pub(super) fn narrow_autoclaim(&self, args: &[&[u8]]) -> Result<Narrowed> {
        update_lines(self.state, self.group, false);
        let (group, mut narrowed) = (
            self.group,
            Vec::from_iter(args.iter().map(|arg| arg.to_vec())),
        );
        let count = (args[START + 1..].windows(2).rev())
            .find(|pair| pair[0].eq_ignore_ascii_case(b"COUNT"))
            .map_or(Some(DEFAULT_COUNT), |pair| parse_integer(pair[1]));
        let first =
            (group.stream.host).read(c"XPENDING", &[args[0], args[1], args[START], b"+", b"1"]);
        let (Some(count @ 1..), Some(min_idle_ms), Ok(first)) =
            (count, parse_integer(args[3]), first)
        else {
            return Ok(Narrowed::Args(narrowed));
        };
        let ids = read_rows(first.reader())?
            .first()
            .map(|row| row.id..=Id::MAX);
        let (mut walk, mut run) = (Walk::new(ids, None), Vec::new());
        let is_claimable = |row: &&Row| {
            row.is_idle_for(min_idle_ms.max(0) as u64) && !self.is_off_limits(row, args[2])
        };
        walk.page_of(
            group,
            examined_per_call(count.min(DEFAULT_COUNT * 10) as usize),
            |rows| {
                let from_first = rows.iter().skip_while(|row| !is_claimable(row));
                run.extend(
                    from_first
                        .take_while(is_claimable)
                        .take(count as usize)
                        .map(|row| row.id),
                );
                Ok(rows.len())
            },
        )?;
        match run.first() {
            Some(first) => {
                narrowed[START] = first.text().to_vec();
                narrowed.extend([b"COUNT".to_vec(), run.len().to_string().into_bytes()]);
            }
            None if walk.is_over() => narrowed[START] = b"+".to_vec(),
            None => {
                let nothing = || Value::Array(Vec::new());
                return Ok(Narrowed::Reply(Value::array([
                    walk.cursor().into(),
                    nothing(),
                    nothing(),
                ])));
            }
        }
        Ok(Narrowed::Args(narrowed))
    }
}
