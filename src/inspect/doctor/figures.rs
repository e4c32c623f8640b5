//! The tables of a group's report.

use super::{Report, with_uncertainty};
use crate::base::text::{count, duration, entries, shown, size};
use crate::inspect::Stats;
use safestream_common::tally::{BUCKETS, Distribution};

const BAR_WIDTH: f64 = 30.0;
const CONSUMERS_SHOWN: usize = 5;
const BEING_COUNTED: &str = "The undelivered entries are being counted in the background. Ask again shortly for a closer figure.";
const IDLE_LABELS: [&str; BUCKETS] = [
    "up to 1 s",
    "1 to 10 s",
    "10 s to 1 min",
    "1 to 10 min",
    "10 min to 1 h",
    "1 h to 1 day",
    "over 1 day",
];
const DELIVERY_LABELS: [&str; BUCKETS] = [
    "once",
    "twice",
    "3 times",
    "4 or 5 times",
    "6 to 10 times",
    "11 to 100",
    "over 100",
];

impl Report<'_> {
    pub(super) fn histograms(&mut self, stats: &Stats) {
        if stats.pending > 0 {
            let basis = if stats.exact {
                String::new()
            } else {
                format!(" (from a sample of {})", count(stats.examined))
            };
            self.histogram(
                &format!("Pending entries by time since their last delivery{basis}"),
                &stats.idle,
                IDLE_LABELS,
            );
            self.histogram(
                "Pending entries by how often they were delivered",
                &stats.deliveries,
                DELIVERY_LABELS,
            );
        }
    }

    pub(super) fn backlog(&mut self, stats: &Stats) {
        let about = |is_exact, number| with_uncertainty("~", is_exact, number);
        self.heading(format!(
            "Backlog (the stream itself holds {}, about {})",
            entries(stats.length),
            size(stats.entry_bytes)
        ));
        let stuck = format!("pending for {} or more", duration(stats.stuck_after_ms));
        for (name, figure, meaning) in [
            (
                "undelivered",
                stats.undelivered.in_words().replace("about ", "~"),
                "added, but not yet handed to a consumer",
            ),
            (
                "pending",
                count(stats.pending),
                "handed out, but not acknowledged with XACK",
            ),
            ("  stuck", about(stats.exact, stats.stuck), &stuck),
            (
                "  orphans",
                about(stats.exact, stats.orphans),
                "pending, but the message itself is gone",
            ),
        ] {
            self.line(format!("  {name:<12}{figure:>13}  {meaning}"));
        }
        for (name, figure, meaning) in stats.leases.iter().flat_map(|leases| {
            [
                ("  leased", leases.leased, "a consumer is working on them"),
                (
                    "  delayed",
                    leases.delayed,
                    "waiting for their backoff or delay",
                ),
                (
                    "  due",
                    leases.due,
                    "waiting for a reader, or to be dead-lettered",
                ),
            ]
        }) {
            self.line(format!(
                "  {name:<12}{:>13}  {meaning}",
                about(stats.exact, figure)
            ));
        }
        let scheduled = Some(stats.scheduled).filter(|&messages| messages > 0);
        for (name, figure, meaning) in [
            (
                "  held",
                stats.held(),
                "waiting for an earlier entry with their key",
            ),
            ("scheduled", scheduled, "to be added at their time"),
        ] {
            if let Some(figure) = figure {
                self.line(format!("  {name:<12}{:>13}  {meaning}", count(figure)));
            }
        }
        if stats.undelivered.is_rough() {
            self.paragraph(2, BEING_COUNTED);
        }
        if let Some(age_ms) = stats.oldest_age_ms() {
            let (memory, age) = (size(stats.memory_estimate), duration(age_ms));
            let cost = format!(
                "The server remembers each pending entry until it is acknowledged. \
                 These take about {memory}, and the oldest was added {age} ago."
            );
            self.paragraph(2, &cost);
        }
    }

    fn histogram(&mut self, title: &str, distribution: &Distribution, labels: [&str; BUCKETS]) {
        let counts = distribution.buckets.map(|(_, count)| count);
        let (Some(first), Some(last)) = (
            counts.iter().position(|&n| n > 0),
            counts.iter().rposition(|&n| n > 0),
        ) else {
            return;
        };
        self.heading(title);
        let total: u64 = counts.iter().sum();
        for (label, &within) in labels.iter().zip(&counts).take(last + 1).skip(first) {
            let bar = "#".repeat((within as f64 * BAR_WIDTH / total as f64).ceil() as usize);
            self.line(format!("  {label:<13}{:>12}  {bar}", count(within)));
        }
    }

    pub(super) fn consumers(&mut self, stats: &Stats) {
        self.heading(format!("Consumers: {}", count(stats.consumer_count)));
        if let Some(why) = stats.why_no_consumers() {
            self.paragraph(2, &format!("Not listed: {why}."));
        }
        for consumer in stats
            .consumers
            .iter()
            .flatten()
            .take(CONSUMERS_SHOWN)
            .map(|consumer| &consumer.info)
        {
            let (name, pending, idle) = (
                shown(&consumer.name),
                count(consumer.pending),
                duration(consumer.idle_ms),
            );
            self.line(format!(
                "  {name:<13}{pending:>12}  pending, last seen {idle} ago"
            ));
        }
    }
}
