//! Samples a pending list across its whole ID range, weighted by density.
//!
//! The server can seek to an ID but not to a rank. So the range is cut into strata, the density
//! of each is measured near its start, and the sample is then drawn in proportion.

use crate::id::Id;
use crate::records::Row;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::ops::RangeInclusive;

/// A stratum with no more entries than this is simply listed.
const FEW: usize = 12;
/// How many IDs are listed in a crowded millisecond: enough to see how far apart its sequence
/// numbers are.
const FEW_WHEN_CROWDED: usize = 5;
/// A density is measured over at least this many entries and distinct positions.
const MEASURED_ENTRIES: f64 = 10.0;
const MEASURED_POSITIONS: usize = 3;
/// The most rounds of cutting strata finer. That is enough to narrow the whole ID range down to one
/// millisecond.
const ZOOMS: usize = 14;
const ROWS_PER_DRAW: usize = 3;

/// The part of an ID by which the range is cut into strata.
#[derive(Clone, Copy)]
enum Axis {
    Time,
    /// The whole list lies in this one millisecond.
    Sequence(u64),
}

impl Axis {
    fn position(self, id: Id) -> u64 {
        match self {
            Axis::Time => id.ms,
            Axis::Sequence(_) => id.seq,
        }
    }

    fn ids(self, first: u64, last: u64) -> RangeInclusive<Id> {
        match self {
            Axis::Time => Id::new(first, 0)..=Id::new(last, u64::MAX),
            Axis::Sequence(ms) => Id::new(ms, first)..=Id::new(ms, last),
        }
    }
}

/// Positions along the axis, both included.
#[derive(Clone, Copy)]
struct Span {
    first: u64,
    last: u64,
}

impl Span {
    fn width(self) -> u128 {
        u128::from(self.last - self.first) + 1
    }

    fn split(self, parts: usize) -> impl Iterator<Item = Span> {
        let parts = self.width().min(parts as u128);
        let edge = move |part: u128| u128::from(self.first) + self.width() * part / parts;
        (0..parts).map(move |part| Span {
            first: edge(part) as u64,
            last: (edge(part + 1) - 1) as u64,
        })
    }
}

struct Stratum {
    span: Span,
    /// The estimated number of entries.
    mass: f64,
    /// The sequence numbers in use there.
    sequences: RangeInclusive<u64>,
}

/// A group's pending entries, in the order of their IDs.
pub trait PendingList {
    type Error;

    /// Shows `look` the first `count` entries within `ids`.
    fn peek<T>(
        &mut self,
        ids: RangeInclusive<Id>,
        count: usize,
        look: impl FnOnce(&[Row]) -> T,
    ) -> Result<T, Self::Error>;
}

struct Sampler<'a, L> {
    list: &'a mut L,
    axis: Axis,
    /// How far the sequence numbers ran in the last crowded millisecond.
    last_run: u64,
}

/// Takes `draws` samples, and gives `visit` their rows. Answers the number of entries that the
/// strata seem to hold. If that is far from the true number, the sample missed something.
pub fn sample<L: PendingList>(
    list: &mut L,
    seed: u64,
    ids: RangeInclusive<Id>,
    strata: usize,
    draws: usize,
    mut visit: impl FnMut(&[Row]),
) -> Result<f64, L::Error> {
    let axis = if ids.start().ms == ids.end().ms {
        Axis::Sequence(ids.start().ms)
    } else {
        Axis::Time
    };
    let mut sampler = Sampler {
        list,
        axis,
        last_run: 0,
    };
    let strata = sampler.stratify(
        Span {
            first: axis.position(*ids.start()),
            last: axis.position(*ids.end()),
        },
        strata,
    )?;
    let total: f64 = strata.iter().map(|stratum| stratum.mass).sum();

    let mut random = SmallRng::seed_from_u64(seed);
    let (mut drawn, mut before) = (0, 0.0);
    let mut next = random.random::<f64>() * total / draws as f64;
    for stratum in &strata {
        while drawn < draws && next < before + stratum.mass {
            let (fraction, (low, high)) = (
                (next - before) / stratum.mass,
                stratum.sequences.clone().into_inner(),
            );
            // Within a single millisecond, the sequence numbers are what is spread evenly.
            let sequence = match stratum.span.width() {
                1 => low + (((high - low) as f64 * fraction) as u64).min(high - low),
                _ => random.random_range(low..=high),
            };
            sampler.draw(stratum, fraction, sequence, &mut visit)?;
            drawn += 1;
            next = (drawn as f64 + random.random::<f64>()) * total / draws as f64;
        }
        before += stratum.mass;
    }
    Ok(total)
}

impl<L: PendingList> Sampler<'_, L> {
    /// The first IDs from `first` to `last`: `few` and, if there are more, one more.
    fn list(&mut self, first: u64, last: u64, few: usize) -> Result<Vec<Id>, L::Error> {
        self.list.peek(self.axis.ids(first, last), few + 1, |rows| {
            rows.iter().map(|row| row.id).collect()
        })
    }

    /// Cuts crowded spans again until there are enough of them, so that one old entry far from
    /// the rest does not leave everything else in a single stratum.
    fn stratify(&mut self, whole: Span, mut wanted: usize) -> Result<Vec<Stratum>, L::Error> {
        let (mut strata, mut crowded) = (
            Vec::new(),
            vec![(whole, self.list(whole.first, whole.last, FEW)?)],
        );
        for round in 0..ZOOMS {
            if crowded.len() * 2 > wanted || crowded.iter().all(|(span, _)| span.width() == 1) {
                break;
            }
            // The first cut is coarse. If it shows that entries come in batches, fewer strata are
            // used: each measurement then takes many calls, but covers many entries.
            let parts = if round == 0 {
                wanted / 4
            } else {
                wanted / crowded.len()
            }
            .max(2);
            for span in std::mem::take(&mut crowded)
                .into_iter()
                .flat_map(|(span, _)| span.split(parts))
            {
                match self.list(span.first, span.last, FEW)? {
                    ids if ids.len() > FEW => crowded.push((span, ids)),
                    ids => strata.extend(ids.iter().map(|&id| self.single(id))),
                }
            }
            let is_batch = |ids: &[Id]| self.distinct_positions(ids) <= MEASURED_POSITIONS;
            if round == 0
                && crowded.iter().filter(|(_, ids)| is_batch(ids)).count() * 2 > crowded.len()
            {
                wanted /= 3;
            }
        }
        for (span, ids) in crowded {
            strata.push(self.measure(span, ids)?);
        }
        Ok(strata)
    }

    fn distinct_positions(&self, ids: &[Id]) -> usize {
        ids.chunk_by(|a, b| self.axis.position(*a) == self.axis.position(*b))
            .count()
    }

    fn single(&self, id: Id) -> Stratum {
        let position = self.axis.position(id);
        Stratum {
            span: Span {
                first: position,
                last: position,
            },
            mass: 1.0,
            sequences: id.seq..=id.seq,
        }
    }

    /// `listed` is the span's first IDs.
    fn measure(&mut self, span: Span, listed: Vec<Id>) -> Result<Stratum, L::Error> {
        let mut listed = Some(listed);
        let (mut count, mut positions, mut from) = (0.0, 0, Some(span.first));
        let (mut lowest, mut highest) = (u64::MAX, 0);
        while let Some(start) = from
            && (count < MEASURED_ENTRIES || positions < MEASURED_POSITIONS)
        {
            let few = if listed.is_some() {
                FEW
            } else {
                FEW_WHEN_CROWDED
            };
            let ids = listed
                .take()
                .map_or_else(|| self.list(start, span.last, few), Ok)?;
            (lowest, highest) = ids.iter().fold((lowest, highest), |(low, high), id| {
                (low.min(id.seq), high.max(id.seq))
            });
            let Some(&beyond) = ids.get(few) else {
                (count, from) = (count + ids.len() as f64, None);
                break;
            };
            // Only positions that were seen to their end are counted.
            let position = |id: &Id| self.axis.position(*id);
            let whole = &ids[..ids.partition_point(|id| position(id) < position(&beyond))];
            if whole.is_empty() {
                let (top, next) = self.end_of_millisecond(ids[0], beyond, span)?;
                count +=
                    (top - ids[0].seq) as f64 * few as f64 / (beyond.seq - ids[0].seq) as f64 + 1.0;
                (positions, from, highest) = (positions + 1, next, highest.max(top));
            } else {
                count += whole.len() as f64;
                positions += self.distinct_positions(whole);
                from = Some(position(&beyond));
            }
        }
        let measured = from.map_or(span.width(), |next| u128::from(next - span.first));
        Ok(Stratum {
            span,
            mass: count * span.width() as f64 / measured as f64,
            sequences: lowest.min(highest)..=highest,
        })
    }

    /// Roughly the highest sequence number in the millisecond of `first` and `known`, and the
    /// next millisecond of `span` that has entries.
    fn end_of_millisecond(
        &mut self,
        first: Id,
        known: Id,
        span: Span,
    ) -> Result<(u64, Option<u64>), L::Error> {
        let (mut low, mut high, mut next) = (known.seq, None::<u64>, None);
        let mut guess = first.seq.saturating_add(self.last_run - self.last_run / 10);
        let mut step = (self.last_run / 5).max(known.seq - first.seq);
        while high.is_none_or(|high| high - low > (low - first.seq) / 4 + 1) && low < u64::MAX {
            let probe = high.map_or(guess.max(low + 1), |high| low.midpoint(high));
            let ids = Id::new(first.ms, probe)..=Id::new(span.last, u64::MAX);
            match (self.list).peek(ids, 1, |rows| rows.first().map(|row| row.id))? {
                Some(found) if found.ms == first.ms => low = found.seq,
                later => (high, next) = (Some(probe), later.map(|id| id.ms)),
            }
            guess = low.saturating_add(step);
            step = step.saturating_mul(4);
        }
        let top = high.map_or(low, |high| low.midpoint(high));
        self.last_run = top - first.seq;
        Ok((top, next))
    }

    /// Reads a few rows from `fraction` of the way through the stratum.
    fn draw(
        &mut self,
        stratum: &Stratum,
        fraction: f64,
        sequence: u64,
        visit: &mut impl FnMut(&[Row]),
    ) -> Result<(), L::Error> {
        let Span { first, last } = stratum.span;
        let position = first + ((stratum.span.width() as f64 * fraction) as u64).min(last - first);
        let (mut start, end) = self.axis.ids(position, last).into_inner();
        let mut read = |from: Id, only_in: Option<u64>| {
            self.list
                .peek(from..=Id::MAX, ROWS_PER_DRAW, |rows| match rows.first() {
                    Some(row) if only_in.is_some_and(|ms| row.id.ms != ms && row.id <= end) => {
                        Err(Some(row.id.ms))
                    }
                    Some(row) if row.id <= end || only_in.is_none() => {
                        visit(rows);
                        Ok(())
                    }
                    _ => Err(None),
                })
        };
        if matches!(self.axis, Axis::Time) {
            start.seq = sequence;
        }
        // A seek into a gap always lands on the first entry of the next batch. To avoid that bias,
        // skip the same fraction into the batch.
        let in_batches = sequence > *stratum.sequences.start();
        if let Err(next_ms) = read(start, in_batches.then_some(start.ms))? {
            let again = next_ms.map_or(*self.axis.ids(first, last).start(), |ms| {
                Id::new(ms, sequence)
            });
            let _ = read(again, None)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_span_cover_it_exactly() {
        for (first, last, parts) in [(0, u64::MAX, 48), (5, 7, 48), (9, 9, 2), (10, 109, 7)] {
            let spans: Vec<_> = Span { first, last }.split(parts).collect();
            assert_eq!((spans[0].first, spans[spans.len() - 1].last), (first, last));
            assert!(
                spans
                    .windows(2)
                    .all(|pair| pair[0].last + 1 == pair[1].first)
            );
        }
    }
}
