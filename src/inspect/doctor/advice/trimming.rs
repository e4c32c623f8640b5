//! Advice on the findings about trimming.

use super::{Advice, Case};
use crate::base::glob;
use crate::base::text::{argument, count, duration, shown, size};
use crate::inspect::Groupless;
use crate::rules::{LONGEST_PATTERN, Pause, Retention, Rules};
use crate::stored;

const UNTRIMMED: &str = "Nothing trims this stream";
const WEEK_MS: u64 = 7 * 86_400_000;
/// The length that is suggested keeps about this much.
const KEPT_BYTES: u64 = 16 << 20;

pub fn on_groupless(key_name: &[u8], figures: &Groupless) -> Advice {
    let key = argument(key_name);
    let kept = (KEPT_BYTES / (figures.entry_bytes / figures.length.max(1)).max(1)).max(1);
    let bounds = format!("MAXLEN {} MAXAGE {WEEK_MS}", 10u64.pow(kept.ilog10()));
    let evidence = format!(
        "It takes about {}, and will grow until the server is out of memory. With no group, the server \
         cannot know what its readers still need, so choose the bounds to suit them.",
        size(figures.entry_bytes)
    );
    let advice = Advice::new(UNTRIMMED, evidence)
        .step(
            "To see its oldest entry",
            format!("XRANGE {key} - + COUNT 1"),
        )
        .step(
            "To cut it to a length and an age of your choice",
            format!("STREAM.TRIM {key} {bounds} DRYRUN WAIT"),
        );
    let pattern = glob::escaped(key_name);
    if pattern.len() > LONGEST_PATTERN {
        return advice;
    }
    // The name is the key's own, so that following this advice twice replaces no template.
    let name = format!("trim-{}", &stored::digest([key_name])[..8]);
    advice.step(
        "To keep it there",
        format!(
            "STREAM.TEMPLATE SET {name} {} * TRIM {bounds} UNGROUPED DRYRUN",
            argument(&pattern)
        ),
    )
}

impl Case<'_> {
    pub(super) fn lost_unread(&self) -> Advice {
        let loss = self.stats.lost_unread.unwrap_or_default();
        let remedy = match self.stats.rules.pause {
            Pause::Delivery => "End the pause",
            Pause::None | Pause::Policy => "Make the consumers keep up",
        };
        let evidence = format!(
            "Entries that were removed before this group had read them: {}{}, the latest found {} ago. They are \
             gone for good. {remedy}, or raise the producers' MAXLEN. Better still, drop that cap and give the \
             group a TRIM rule, which removes only what every group has finished.",
            if self.stats.rules.serve_reads() {
                ""
            } else {
                "at least "
            },
            count(loss.entries),
            duration(self.stats.taken_ms.saturating_sub(loss.latest_ms))
        );
        Advice::new("A cap removes messages that nobody has read", evidence)
            .step(
                "To watch \"lost-unread\" and \"undelivered\"",
                self.command("STREAM.PENDINGSTATS", ""),
            )
            .steps(self.max_backlog_step())
    }

    pub(super) fn untrimmed(&self) -> Advice {
        let evidence = format!(
            "XACK does not remove a message. Every group has finished with {}, which a trim would free. \
             Without one, the stream grows until the server is out of memory.",
            self.stats
                .untrimmed
                .map(|free| free.in_words())
                .unwrap_or_default()
        );
        Advice::new(UNTRIMMED, evidence)
            .step(
                "To see the oldest entry, in case something reads the stream's history without a group",
                format!("XRANGE {} - + COUNT 1", self.key),
            )
            .step("To remove what every group has finished", format!("STREAM.TRIM {} DRYRUN WAIT", self.key))
            .steps(self.set_policy(
                "To have that done from now on (MAXLEN or MAXAGE after TRIM keeps some history)",
                |rules| Rules { trim: Some(Retention::default()), ..rules }.words(),
            ))
    }

    pub(super) fn trim_blocked(&self) -> Advice {
        const TITLE: &str = "This group keeps the stream from being trimmed";
        let Some(blockage) = self.stats.blockage else {
            return Advice::new(TITLE, String::new());
        };
        let (group, held) = (shown(&self.stats.group), blockage.held.in_words());
        let Some(id) = blockage.stuck_entry else {
            let evidence = format!(
                "Nobody reads group {group}, and it holds {held} that another group has finished. A safe trim \
                 keeps them until this group has read them or is deleted."
            );
            return Advice::new(TITLE, evidence)
                .step(
                    "To compare the groups",
                    format!("STREAM.PENDINGSTATS {}", self.key),
                )
                .step(
                    "Once this group has caught up or is gone, trim",
                    format!("STREAM.TRIM {} DRYRUN WAIT", self.key),
                );
        };
        let evidence = format!(
            "A stream is trimmed from its oldest entry on. The entry {id} is stuck in group {group}, and holds \
             {held} behind it, most of them acknowledged."
        );
        Advice::new(TITLE, evidence).step(
            "To see the stuck entries, which have to be retried or dead-lettered",
            self.scan(&format!("IDLE {}", self.limit_ms)),
        )
    }
}
