//! Puts the copy in the stream's place.

use crate::base::error::{Result, refuse};
use crate::stored::Kind;
use crate::stream::{Group, GroupInfo, Stream};
use crate::work::{Watchlist, lazyfree};

/// A time to live that has run out when it is set deletes the key, even in the middle of a script
/// that would still see it.
const SHORTEST_LIFE_MS: u64 = 10;

/// In a slot that is migrating, to here or away, the server refuses a command that names a missing
/// key among others. That would be the `RENAME`, when the old stream has already gone.
pub fn require_settled_slot(stream: Stream) -> Result<()> {
    let missing = Kind::Copy.key(stream.key, "");
    stream
        .host
        .read(c"EXISTS", &[stream.key, &missing])
        .map(drop)
}

/// The writes reach replicas and the AOF in one transaction, so a crash leaves one stream or the
/// other. The copy has `deleted` too, empty, so that its readers and subscribers are told natively.
pub fn swap(
    stream: Stream,
    copy: Stream,
    groups: &[GroupInfo],
    deleted: Option<Group>,
    watchlist: &Watchlist,
) -> Result<()> {
    let host = stream.host;
    let expires_at_ms = match (stream.require()?.expires, host.expires_at_ms(stream.key)) {
        (true, None) => refuse!("the key's time to live cannot be read"),
        (_, Some(at_ms)) if at_ms < host.now_ms() + SHORTEST_LIFE_MS => {
            refuse!("the key is about to expire")
        }
        (_, at_ms) => at_ms,
    };
    // Otherwise a busy stream would look unused to an eviction policy that counts accesses.
    stream.without_touching(|| {
        watchlist.overlook(|| {
            lazyfree::unlink(stream, groups)?;
            host.write(c"RENAME", &[copy.key, stream.key]).map(drop)
        })
    })?;
    if let Some(group) = deleted {
        group.manage("DESTROY", &[])?;
    }
    if let Some(at_ms) = expires_at_ms {
        host.write(c"PEXPIREAT", &[stream.key, at_ms.to_string().as_bytes()])?;
    }
    Ok(())
}
