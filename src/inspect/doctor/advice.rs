//! For each finding: what it means, the evidence, and what to type next. Whatever removes or
//! moves something is suggested with `DRYRUN`.

use crate::inspect::findings::{POISON_DELIVERIES, RETRIED_DELIVERIES};
use crate::inspect::{Finding, Stats};
use crate::stream::slot;
use crate::text::{argument, count, duration, shown};

pub struct Advice {
    pub title: &'static str,
    pub evidence: String,
    /// What for, and the command.
    pub steps: Vec<(&'static str, String)>,
}

/// A name for the stream's dead-letter queue that is in its cluster slot.
fn queue_for(key: &[u8]) -> Vec<u8> {
    let tagged = |tag: &[u8], rest: &[u8]| [b"{", tag, b"}", rest, b":dlq"].concat();
    let in_slot = [tagged(key, b""), [key, b":dlq"].concat()]
        .into_iter()
        .find(|name| slot::of(name) == slot::of(key));
    in_slot.unwrap_or_else(|| tagged(slot::tag_for(key).to_string().as_bytes(), key))
}

pub fn on(finding: Finding, key_name: &[u8], stats: &Stats) -> Advice {
    let (key, group) = (argument(key_name), argument(&stats.group));
    let (pending, stuck, limit_ms) = (
        count(stats.pending),
        count(stats.stuck),
        stats.stuck_after_ms,
    );
    let (limit, stall) = (duration(limit_ms), duration(stats.del_stall_ms));
    let waited = duration(stats.oldest_undelivered_age_ms().unwrap_or(0));
    let crowd = stats.crowd.clone().unwrap_or_default();
    let safedel = (
        "To delete the stream without a stall",
        format!("STREAM.SAFEDEL {key} DRYRUN WAIT"),
    );
    let advice = |title, evidence, steps: &[(&'static str, String)]| Advice {
        title,
        evidence,
        steps: steps.to_vec(),
    };

    match finding {
        Finding::NeverAcked => advice(
            "Consumers do not acknowledge what they read",
            format!(
                "Of {pending} pending entries, {} were delivered once and never heard of again, and {stuck} have waited {limit} or more. \
                 Make the consumers call XACK once a message is handled (or read with NOACK), or the list will grow until memory runs out.", count(stats.delivered_once())
            ),
            &[("If those messages were in fact handled, drop them", format!("STREAM.PURGE {key} {group} IDLE {limit_ms} DRYRUN WAIT"))],
        ),
        Finding::DeadConsumer => {
            let (Some(dead), Some(heir)) = (&crowd.largest_dead, &crowd.heir) else {
                return advice("A consumer has stopped", String::new(), &[]);
            };
            let (name, heir) = (argument(&dead.name), argument(&heir.name));
            advice(
                "A consumer has stopped while others work",
                format!(
                    "{} holds {} entries and was last seen {} ago. Nobody else gets them until they are claimed. \
                     Silent consumers that hold entries: {}. Check that it is really gone: a message that it is still working on would run twice. \
                     A handover drops the entries whose message is gone, and counts them.",
                    shown(&dead.name),
                    count(dead.pending),
                    duration(dead.idle_ms),
                    count(crowd.dead)
                ),
                &[
                    ("To see what it holds", format!("STREAM.PENDINGSCAN {key} {group} 0 CONSUMER {name} COUNT 10")),
                    (
                        "To give that to a live consumer, which must then read its own pending entries",
                        format!("STREAM.SAFEDEL {key} GROUP {group} CONSUMER {name} HANDOVER {heir} IFIDLE {limit_ms} DRYRUN WAIT"),
                    ),
                ],
            )
        }
        Finding::DownstreamFailing => advice(
            "Nearly every message is failing",
            format!(
                "{} of {pending} pending entries were delivered {RETRIED_DELIVERIES} times or more, and new ones are not getting through either. \
                 Something that all consumers depend on is down. Claiming or dead-lettering will not help: read the consumers' logs and fix that first.",
                count(stats.retried)
            ),
            &[("To see the retried entries", format!("STREAM.PENDINGSCAN {key} {group} 0 MINDELIVERIES {RETRIED_DELIVERIES} COUNT 10"))],
        ),
        Finding::Poison => advice(
            "A few messages fail again and again",
            format!("Entries delivered {POISON_DELIVERIES} times or more, while others get through: {}. The fault is probably in those messages.", count(stats.poison)),
            &[
                ("To list them", format!("STREAM.PENDINGSCAN {key} {group} 0 MINDELIVERIES {POISON_DELIVERIES} COUNT 10")),
                (
                    "To set them aside in a dead-letter queue",
                    format!(
                        "STREAM.DLQ SWEEP {key} {} {group} MAXDELIVERIES {POISON_DELIVERIES} IDLE {limit_ms} DRYRUN WAIT",
                        argument(&queue_for(key_name))
                    ),
                ),
            ],
        ),
        Finding::Orphans => advice(
            "Pending entries have lost their message",
            format!(
                "The messages of {} pending entries were trimmed or deleted before they were acknowledged. \
                 If the consumers do acknowledge, those messages were never processed: the stream's cap is too tight. Nobody can process them now.",
                count(stats.orphans)
            ),
            &[("To list their IDs", format!("STREAM.PENDINGSCAN {key} {group} 0 ORPHANS COUNT 10")), ("To drop them", format!("STREAM.PURGE {key} {group} ORPHANS DRYRUN WAIT"))],
        ),
        Finding::AbandonedGroup => advice(
            "Nobody reads this group",
            format!(
                "No consumer was seen in the last {limit}, and work is waiting: {stuck} stuck and {} undelivered entries. \
                 Start the consumers if the group is needed. (Before Redis 7.2, a consumer that polls and gets nothing does not count as seen.)",
                count(stats.undelivered.estimate)
            ),
            &[("If it is not needed, delete it", format!("STREAM.SAFEDEL {key} GROUP {group} IFIDLE {limit_ms} DRYRUN WAIT"))],
        ),
        Finding::ConsumerLeak => advice(
            "Consumer names pile up",
            format!(
                "The group has {} consumers{}. Usually each restart picks a new name, and the server never forgets one. Give the consumers stable names.",
                count(stats.consumer_count),
                stats.crowd.as_ref().map_or(String::new(), |crowd| format!(", and {} of them hold nothing and are silent", count(crowd.leaked)))
            ),
            &[("To have empty ones removed after a day, see what policy the group has, then add REAP 86400000 with STREAM.POLICY SET", format!("STREAM.POLICY GET {key} {group}"))],
        ),
        Finding::FallingBehind => advice(
            "Consumers do not keep up",
            format!(
                "{} entries have not been handed to any consumer, and the oldest has waited {waited}. They are not stuck, and claiming will not help: add consumers or make them faster.",
                count(stats.undelivered.estimate)
            ),
            &[("To watch \"undelivered\" fall", format!("STREAM.PENDINGSTATS {key} {group}"))],
        ),
        Finding::DelWouldStall => advice(
            "Deleting this key in one go would freeze the server",
            format!("An unguarded DEL would keep every other client waiting for about {stall}."),
            &[safedel],
        ),
        Finding::UnlinkWouldStall => advice(
            "UNLINK is no safer than DEL here",
            format!("The server judges a stream's size by its first group by name. That one holds little, so it would free this key in the foreground: about {stall}."),
            &[("To delete the stream in the background", format!("STREAM.SAFEDEL {key} LAZYFREE DRYRUN WAIT"))],
        ),
        Finding::ExpiryWouldStall => advice(
            "The key's expiry will freeze the server",
            format!("The key has a time to live, and would be freed in the foreground when that runs out: about {stall}."),
            &[("To take the time to live off", format!("PERSIST {key}"))],
        ),
        Finding::SampleUnreliable => advice(
            "The sampled figures may be wrong",
            "The entries came in bursts that the sample could not account for. The pending count is exact all the same.".into(),
            &[("To read every entry, without stalling the server", format!("STREAM.PENDINGSTATS {key} {group} EXACT"))],
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suggested_queue_is_in_the_streams_slot() {
        assert_eq!(queue_for(b"orders"), b"{orders}:dlq");
        assert_eq!(queue_for(b"{eu}orders"), b"{eu}orders:dlq");
        for key in ["", "a}b", "{}x", "{"] {
            assert_eq!(
                slot::of(&queue_for(key.as_bytes())),
                slot::of(key.as_bytes())
            );
        }
    }
}
