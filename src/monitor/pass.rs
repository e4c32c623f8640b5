//! One pass over the streams. It surveys those that are shown or have changed, and a few others in turn.
//! The rest count as they were last found.

use super::ranking::Ranking;
use super::series::Series;
use crate::base::settings::METRICS_MAX_GROUPS;
use crate::catalog::{Directory, Fingerprint, Sizes, StreamTable, Summary, Totals};
use crate::host::{Host, KeyType};
use crate::inspect::{
    Effort, Finding, Groupless, Options, QuickSurvey, Skipped, Sources, Stats, is_large,
};
use crate::stream::Stream;
use crate::work::Place;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// About this many quiet streams are surveyed in each pass.
const SURVEYED_IN_TURN: usize = 250;
/// Time alone turns waiting entries into findings, within a minute of the last command.
const RIPENING: Duration = Duration::from_secs(120);
const GROUPLESS_SHOWN: u64 = 100;

#[derive(Clone)]
pub struct Subjects {
    pub directory: Rc<Directory>,
    pub sizes: Rc<Sizes>,
    pub table: Rc<StreamTable>,
    pub sources: Rc<Sources>,
}

/// What a pass has found.
#[derive(Default)]
pub struct Figures {
    pub totals: Totals,
    pub groups: Ranking,
    pub groupless: Ranking,
}

/// The stream whose groups are being surveyed.
struct Current {
    survey: QuickSurvey,
    summary: Summary,
    count: Count,
}

/// A rough figure for the undelivered entries is published only after the count has had its chance.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Count {
    NotAwaited,
    Awaited,
    HadItsChance,
}

pub struct Pass {
    pub started: Instant,
    pub cost: Duration,
    pub figures: Figures,
    shown_before: BTreeSet<Rc<Place>>,
    /// A quiet stream has its turn when the first is a multiple of the second.
    turn: (usize, usize),
    place: Option<Rc<Place>>,
    current: Option<Current>,
}

fn totals_of(stats: &Stats) -> Totals {
    Totals {
        groups: 1,
        pending: stats.pending,
        undelivered: stats.undelivered.estimate,
        with_findings: stats.is_troubled().into(),
        would_stall: stats.has(Finding::DelWouldStall).into(),
        largest_pending: stats.pending,
        ..Totals::default()
    }
}

impl Pass {
    /// `number` counts the passes.
    pub fn new(now: Instant, number: usize, streams: usize, last: &Figures) -> Self {
        let mut shown_before = last.groups.streams();
        shown_before.extend(last.groupless.streams());
        Self {
            started: now,
            cost: Duration::ZERO,
            figures: Figures::default(),
            shown_before,
            turn: (number, streams.div_ceil(SURVEYED_IN_TURN).max(1)),
            place: None,
            current: None,
        }
    }

    /// False when the pass is over. `last` is what the pass before it found.
    pub fn step(&mut self, host: &dyn Host, subjects: &Subjects, last: &Figures) -> bool {
        if let Some((current, place)) = self.current.take().zip(self.place.clone()) {
            host.select(place.db);
            self.survey_group(host, subjects, &place, current);
            return true;
        }
        let Some((place, known)) = subjects.directory.stream_after(self.place.as_deref()) else {
            return false;
        };
        let place = Rc::new(place);
        host.select(place.db);
        self.turn.0 += 1;
        let found = host
            .key_info(&place.key)
            .filter(|found| found.kind == KeyType::Stream);
        let fingerprint =
            found
                .zip(subjects.sizes.commands_on(&place.key))
                .map(|(found, commands)| Fingerprint {
                    length: found.length,
                    commands,
                });
        let quiet = known.filter(|known| fingerprint.is_some() && known.fingerprint == fingerprint);
        match quiet.filter(|known| !self.is_worth_a_survey(&place, known, last)) {
            Some(known) => self.figures.totals.add(&known.totals),
            None => {
                let quiet_since = quiet.map_or(self.started, |known| known.quiet_since);
                self.begin(
                    host,
                    subjects,
                    &place,
                    Summary {
                        totals: Totals::default(),
                        rank: [0; 4],
                        fingerprint,
                        quiet_since,
                    },
                );
            }
        }
        self.place = Some(place);
        true
    }

    fn is_worth_a_survey(&self, place: &Place, quiet: &Summary, last: &Figures) -> bool {
        let would_be_shown = match quiet.totals.groups {
            0 => last.groupless.has_room_for(quiet.rank, GROUPLESS_SHOWN),
            _ => last
                .groups
                .has_room_for(quiet.rank, METRICS_MAX_GROUPS.get()),
        };
        let is_ripening = quiet.totals.pending + quiet.totals.undelivered > 0
            && self.started < quiet.quiet_since + RIPENING;
        would_be_shown
            || is_ripening
            || self.turn.0.is_multiple_of(self.turn.1)
            || self.shown_before.contains(place)
    }

    fn begin(
        &mut self,
        host: &dyn Host,
        subjects: &Subjects,
        place: &Rc<Place>,
        mut summary: Summary,
    ) {
        match QuickSurvey::begin(Stream::new(host, &place.key), &subjects.sources) {
            Ok(survey) => {
                summary.totals.streams = 1;
                subjects
                    .directory
                    .retain_groups(place, |group| survey.has_group(group));
                self.current = Some(Current {
                    survey,
                    summary,
                    count: Count::NotAwaited,
                });
            }
            Err(Skipped::TooManyGroups(_)) => {
                summary.totals.unlisted_streams = 1;
                self.finish(subjects, place, summary);
            }
            Err(Skipped::NoGroups(stream)) if is_large(stream.length, stream.entry_bytes) => {
                subjects.directory.retain_groups(place, |_| false);
                summary.rank = self.add_groupless(host, place, &stream);
                self.finish(subjects, place, summary);
            }
            Err(skipped) => {
                subjects.directory.remove_stream(place);
                subjects.table.forget(Stream::new(host, &place.key));
                // No command tells the catalog of a stream that has expired or been evicted.
                if matches!(skipped, Skipped::Gone)
                    && host
                        .key_info(&place.key)
                        .is_none_or(|found| found.kind != KeyType::Stream)
                {
                    subjects.sizes.measure_within(&place.key, Duration::ZERO);
                }
            }
        }
    }

    fn add_groupless(
        &mut self,
        host: &dyn Host,
        place: &Rc<Place>,
        stream: &Groupless,
    ) -> [u64; 4] {
        let (rank, was_shown) = (
            [stream.is_troubled().into(), stream.entry_bytes, 0, 0],
            self.shown_before.contains(place),
        );
        self.figures
            .groupless
            .offer(rank, was_shown, GROUPLESS_SHOWN, || {
                Series::of_groupless(place, stream, host.now_ms())
            });
        rank
    }

    fn survey_group(
        &mut self,
        host: &dyn Host,
        subjects: &Subjects,
        place: &Rc<Place>,
        mut current: Current,
    ) {
        if current.count == Count::Awaited {
            if !subjects
                .sources
                .backlog_counts
                .hasten(Stream::new(host, &place.key))
            {
                current.count = Count::HadItsChance;
            }
        } else if let Some(stats) =
            current
                .survey
                .next_group(host, Options::WITHOUT_CONSUMERS, Effort::LIGHT)
        {
            if stats.undelivered.is_rough() && current.count == Count::NotAwaited {
                current.count = Count::Awaited;
                current.survey.step_back();
            } else {
                let (rank, was_shown) = (stats.severity().0, self.shown_before.contains(place));
                current.count = Count::NotAwaited;
                current.summary.totals.add(&totals_of(&stats));
                current.summary.rank = current.summary.rank.max(rank);
                self.figures
                    .groups
                    .offer(rank, was_shown, METRICS_MAX_GROUPS.get(), || {
                        Series::of_group(place, &stats)
                    });
            }
        }
        match current.survey.is_over() {
            true => self.finish(subjects, place, current.summary),
            false => self.current = Some(current),
        }
    }

    fn finish(&mut self, subjects: &Subjects, place: &Place, summary: Summary) {
        self.figures.totals.add(&summary.totals);
        subjects.directory.set_summary(place, summary);
    }
}
