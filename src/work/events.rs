//! The events that policies announce.

use crate::base::text::argument;
use crate::host::Level;
use crate::stream::Group;

pub const CHANNEL: &[u8] = b"safestream:events";

/// Logs an event of a group in the selected database, and publishes it.
pub fn announce(group: Group, event: &str, details: &str) {
    let host = group.stream.host;
    let (db, key, name) = (host.db(), argument(group.stream.key), argument(group.name));
    let message = format!("{event} db={db} key={key} group={name} {details}");
    host.log(Level::Warning, message.trim_end());
    host.publish(CHANNEL, message.trim_end().as_bytes());
}
