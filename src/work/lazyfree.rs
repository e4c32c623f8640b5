//! Makes the server free a stream on its background thread, whatever the groups look like.

use crate::base::error::Result;
use crate::host::{Host, ServerFault, require_commands};
use crate::stream::cost::{LAZYFREE_THRESHOLD, unlink_effort};
use crate::stream::{GroupInfo, Groups, Id, Stream};
use safestream_common::fence::{PAD_POSITION, PAD_PREFIX};
pub use safestream_common::fence::{is_pad, is_pad_name, without_pads};
use std::ffi::CStr;
use std::time::Duration;

/// A dangerous stream is padded this long before it expires.
pub const EXPIRY_NOTICE: Duration = Duration::from_secs(2);

/// Adds empty groups until their number alone makes `UNLINK` free the stream in the background.
/// They replicate, so the same holds on a replica without the module.
pub fn pad(stream: Stream, groups: &[GroupInfo]) -> Result<()> {
    let names = (0..).map(|number| format!("{PAD_PREFIX}{number}"));
    let unused = names.filter(|name| groups.iter().all(|group| group.name != name.as_bytes()));
    let missing = (LAZYFREE_THRESHOLD as usize + 1).saturating_sub(groups.len());
    for name in unused.take(missing) {
        stream
            .group(name.as_bytes())
            .manage("CREATE", &[&PAD_POSITION.text()])?;
    }
    Ok(())
}

pub fn is_about_to_expire(stream: Stream) -> bool {
    let notice_ms = stream.host.now_ms() + EXPIRY_NOTICE.as_millis() as u64;
    (stream.host.expires_at_ms(stream.key)).is_some_and(|at_ms| at_ms <= notice_ms)
}

/// Removes the padding from a stream that is kept after all, and counts it.
pub fn unpad(stream: Stream, groups: &[GroupInfo]) -> Result<u64> {
    let mut removed = 0;
    for pad in groups.iter().filter(|info| is_pad(info)) {
        removed += stream.group(&pad.name).manage("DESTROY", &[])?.count()?;
    }
    Ok(removed)
}

/// Removes the key now, and has its memory freed in the background.
pub fn unlink(stream: Stream, groups: &[GroupInfo]) -> Result<()> {
    require_commands(stream.host, &[c"UNLINK"])?;
    if unlink_effort(groups) <= LAZYFREE_THRESHOLD {
        pad(stream, groups)?;
    }
    stream.host.write(c"UNLINK", &[stream.key]).map(drop)
}

/// [`unlink`] for a caller that has not listed the groups.
pub fn list_and_unlink(stream: Stream) -> Result<()> {
    list_and_pad(stream)?;
    stream.host.write(c"UNLINK", &[stream.key]).map(drop)
}

pub fn list_and_pad(stream: Stream) -> Result<()> {
    require_commands(stream.host, &[c"UNLINK"])?;
    match stream.groups_up_to(LAZYFREE_THRESHOLD)? {
        Groups::Listed(groups) if unlink_effort(&groups) <= LAZYFREE_THRESHOLD => {
            pad(stream, &groups)
        }
        Groups::Listed(_) | Groups::TooMany(_) => Ok(()),
    }
}

pub const HOLLOWING_COMMANDS: &[&CStr] = &[c"EXISTS", c"PEXPIREAT", c"UNLINK", c"XADD", c"XGROUP"];

/// Frees the stream in the background, and leaves a tiny one with the same time to live in its place.
/// The server can then delete or overwrite that by itself, with its own reply and events.
pub fn hollow_out(stream: Stream) -> Result<()> {
    let (host, expires_at_ms) = (stream.host, stream.host.expires_at_ms(stream.key));
    require_commands(host, HOLLOWING_COMMANDS)?;
    list_and_pad(stream)?;
    if !host.has_fault(ServerFault::ReplicatesOutOfOrder) {
        return host.hollow_out_quietly(stream.key, expires_at_ms);
    }
    host.write(c"UNLINK", &[stream.key])?;
    create_tiny(stream, Id::new(0, 1), expires_at_ms)
}

pub fn create_tiny(stream: Stream, id: Id, expires_at_ms: Option<u64>) -> Result<()> {
    stream.append_as(&id.text(), [&b""[..]; 2].into_iter())?;
    if let Some(at_ms) = expires_at_ms {
        stream
            .host
            .write(c"PEXPIREAT", &[stream.key, at_ms.to_string().as_bytes()])?;
    }
    Ok(())
}

/// The background thread's queue as it was at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    freed_when_clear: u64,
}

impl Backlog {
    /// `None` if the thread has nothing to do.
    pub fn now(host: &dyn Host) -> Option<Self> {
        let (freed, queued) = Self::read(host);
        (queued > 0).then_some(Self {
            freed_when_clear: freed + queued,
        })
    }

    /// Whether everything that was queued at that moment has been freed. The thread works in order,
    /// so later additions do not matter.
    pub fn is_cleared(self, host: &dyn Host) -> bool {
        let (freed, queued) = Self::read(host);
        queued == 0 || freed >= self.freed_when_clear
    }

    fn read(host: &dyn Host) -> (u64, u64) {
        let memory = host.info(c"memory");
        let number = |field| memory.number(field).unwrap_or(0);
        (
            number("lazyfreed_objects"),
            number("lazyfree_pending_objects"),
        )
    }
}
