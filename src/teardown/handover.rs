//! `HANDOVER`: gives a consumer's entries to another, with their counts and idle times.

use crate::base::error::Result;
use crate::base::value::Bytes;
use crate::host::{Level, WorkLimit};
use crate::jobs::Turn;
use crate::stream::{Group, Row, rows_within};

const IDS_PER_CLAIM: usize = 64;
/// From Redis 8.6 a group keeps its pending entries in order of delivery time, and giving one an
/// old time costs a step for each newer entry, on replicas too. In a longer list than this, a
/// handover would take hours of stalls, so the idle times start again instead.
const LONGEST_SORTED_LIST: u64 = 20_000;

pub struct Handover {
    pub new_owner: Bytes,
    restarts_idle_times: bool,
}

impl Handover {
    pub fn to(new_owner: &[u8]) -> Self {
        Self {
            new_owner: new_owner.to_vec(),
            restarts_idle_times: false,
        }
    }

    /// How many entries one `XCLAIM` may take. It also decides whether idle times can be kept.
    fn plan(&mut self, group: Group, turn: &Turn) -> Result<usize> {
        // Each entry is replicated as a claim of its own, with all the names.
        let names = group.name_bytes() + self.new_owner.len();
        let by_names = rows_within(WorkLimit::PAGE, names).min(IDS_PER_CLAIM);
        // This command came in the same release as the sorted list.
        if self.restarts_idle_times || !turn.host.has_command(c"XCFGSET") {
            return Ok(by_names);
        }
        let pending = group.require_size()?.pending.max(1);
        if pending <= LONGEST_SORTED_LIST {
            return Ok(by_names.min((LONGEST_SORTED_LIST / pending) as usize));
        }
        self.restarts_idle_times = true;
        let message = format!(
            "job {}: the idle times of the entries handed over start again, because this server \
             cannot keep them in a group with {pending} pending",
            turn.origin.id
        );
        turn.host.log(Level::Notice, &message);
        Ok(by_names)
    }

    /// Deals with the leading rows of one page, and says how many.
    pub fn page(
        &mut self,
        group: Group,
        page: &[Row],
        held_before: &dyn Fn(&Row) -> bool,
        turn: &mut Turn,
    ) -> Result<usize> {
        let now_ms = turn.host.now_ms();
        let ids_per_claim = self.plan(group, turn)?;
        let ids = page.iter().map(|row| row.id);
        let orphaned = group.stream.orphaned(ids, group.stream.page_limit());
        let rows: Vec<_> = page.iter().zip(orphaned).collect();
        // One XCLAIM sets one idle time, and with JUSTID leaves the counts alone.
        let alike = |(a, a_orphaned): &(&Row, bool), (b, b_orphaned): &(&Row, bool)| {
            a_orphaned == b_orphaned
                && held_before(a) == held_before(b)
                && (*a_orphaned || self.restarts_idle_times || a.idle_ms == b.idle_ms)
        };
        let mut handled = 0;
        for run in rows
            .chunk_by(alike)
            .flat_map(|run| run.chunks(ids_per_claim))
        {
            let (first, are_orphans) = run[0];
            let taken = if held_before(first) {
                run.len() as u64
            } else {
                0
            };
            let ids = run.iter().map(|(row, _)| row.id_text);
            match (taken > 0 && !turn.origin.dry_run, are_orphans) {
                (false, _) => {}
                (true, true) => drop(group.acknowledge(ids)?),
                (true, false) if self.restarts_idle_times => {
                    group.claim(&self.new_owner, ids, &[])?
                }
                (true, false) => {
                    let delivered = first.delivered_ms(now_ms).unwrap_or(0).to_string();
                    group.claim(&self.new_owner, ids, &[b"TIME", delivered.as_bytes()])?;
                }
            }
            turn.counts.advance(run.len() as u64, taken);
            *turn.counts.orphans_dropped.get_or_insert(0) += if are_orphans { taken } else { 0 };
            handled += run.len();
            if turn.deadline.is_overrun() {
                break;
            }
        }
        Ok(handled)
    }
}
