//! The events that policies and schedules announce.

use crate::base::text::argument;
use crate::host::Level;
use crate::stream::{Group, Stream};

pub const CHANNEL: &[u8] = b"safestream:events";

/// Logs an event of a stream in the selected database, and publishes it.
pub fn announce_on_stream(Stream { host, key }: Stream, event: &str, details: &str) {
    let message = format!("{event} db={} key={} {details}", host.db(), argument(key));
    host.log(Level::Warning, message.trim_end());
    host.publish(CHANNEL, message.trim_end().as_bytes());
}

pub fn announce(group: Group, event: &str, details: &str) {
    let details = format!("group={} {details}", argument(group.name));
    announce_on_stream(group.stream, event, &details);
}
