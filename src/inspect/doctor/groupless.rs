//! The report on a stream that has no groups.

use super::{Report, advice};
use crate::base::text::{argument, count, duration, entries, shown, size};
use crate::host::Direction;
use crate::inspect::{Finding, Groupless};
use crate::stream::{Id, Stream};

const NEWEST_COUNTED: u64 = 10_000;
/// An ID below this, the year 2001, is taken for the producer's own number and not for a time.
const EARLIEST_TIME_MS: u64 = 1_000_000_000_000;
/// A burst that is shorter than this counts as spread over it.
const SHORTEST_SPAN_MS: u64 = 1000;
const GROWTH_SPAN_MS: u64 = 3_600_000;

/// By the times in the IDs of the newest entries.
fn growth(stream: Stream, figures: &Groupless) -> Option<String> {
    let now_ms = stream.host.now_ms();
    let newest = stream.last_in(Id::MIN..=Id::MAX)?;
    if !(EARLIEST_TIME_MS..now_ms + GROWTH_SPAN_MS).contains(&newest.ms) {
        return Some("Its IDs are not times, so they do not show how fast it grows.".into());
    }
    let lately = Id::new(now_ms.saturating_sub(GROWTH_SPAN_MS), 0)..=Id::MAX;
    let added = stream.count_up_to(lately, Direction::NewestFirst, NEWEST_COUNTED);
    let latest = format!(
        "The newest entry was added {} ago.",
        duration(newest.age_ms(now_ms))
    );
    let Some(oldest) = added.last else {
        return Some(latest);
    };
    let span_ms = oldest.age_ms(now_ms).max(SHORTEST_SPAN_MS);
    let per_minute = (added.count * 60_000).div_ceil(span_ms);
    Some(format!(
        "It has gained {} in the last {}, so it {} by about {} entries or {} a minute. {latest}",
        entries(added.count),
        duration(span_ms),
        if figures.is_trimmed {
            "would grow"
        } else {
            "grows"
        },
        count(per_minute),
        size(per_minute.saturating_mul(figures.entry_bytes / figures.length.max(1)))
    ))
}

impl Report<'_> {
    pub(super) fn groupless(&mut self, stream: Stream, figures: &Groupless) {
        let key = argument(stream.key);
        self.heading(format!("== Stream {} ==", shown(stream.key)));
        self.paragraph(
            0,
            &format!(
                "It has no consumer groups, and holds {} in about {}. DEL would take about {}.",
                entries(figures.length),
                size(figures.entry_bytes),
                duration(figures.del_stall_ms)
            ),
        );
        let Some(growth) = growth(stream, figures) else {
            return;
        };
        self.paragraph(0, &growth);
        if figures.is_queue {
            self.paragraph(
                0,
                "It is a dead-letter queue. To count its records by reason:",
            );
            self.command(&format!("STREAM.DLQ STATS {key}"));
        } else if let Some(template) = &figures.trimmed_by {
            self.paragraph(0, &format!("The template {} trims it.", shown(template)));
        } else if figures.is_trimmed {
            self.paragraph(0, "Something has trimmed it lately.");
        } else if figures.untrimmed.is_none() {
            self.paragraph(0, "No rule trims it.");
            for (purpose, command) in advice::on_groupless(stream.key, figures).steps {
                self.paragraph(0, &format!("{purpose}:"));
                self.command(&command);
            }
        }
        let untrimmed = figures.untrimmed.map(|_| {
            (
                Finding::Untrimmed,
                advice::on_groupless(stream.key, figures),
            )
        });
        let eviction = figures.eviction_risk.map(|risk| {
            (
                Finding::EvictionWouldStall,
                advice::on_eviction(risk, figures.del_stall_ms),
            )
        });
        for (index, (finding, advice)) in untrimmed.into_iter().chain(eviction).enumerate() {
            self.line(if index == 0 { "\nFindings" } else { "" });
            self.advice(index + 1, finding, advice);
        }
    }
}
