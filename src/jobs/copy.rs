//! The key in which a job builds a copy of its stream.

use crate::base::error::Result;
use crate::base::value::Bytes;
use crate::host::{Host, KeyType};
use crate::stored::Kind;
use crate::stream::Stream;
use crate::work::lazyfree;

pub fn copy_key(stream: &[u8], job_id: &str) -> Bytes {
    Kind::Copy.key(stream, job_id)
}

/// Frees the job's copy in the background, if it has one.
pub fn discard_copy(host: &dyn Host, stream: &[u8], job_id: &str) -> Result<()> {
    let key = copy_key(stream, job_id);
    match host.key_info(&key) {
        Some(found) if found.kind == KeyType::Stream => {
            lazyfree::list_and_unlink(Stream::new(host, &key))
        }
        _ => Ok(()),
    }
}
