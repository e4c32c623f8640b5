//! Asks the server about a native command without running it.

use super::string::OwnedString;
use redis_module::raw::RedisModuleCtx;
use std::ffi::c_int;

/// The places of the keys among `words`, which begin with the command's name. The error is `ENOENT`
/// for an unknown command, and `EINVAL` for the wrong number of words.
///
/// # Safety
/// `context` is valid. It need not have a client.
pub unsafe fn positions(
    context: *mut RedisModuleCtx,
    words: &[&[u8]],
) -> Result<Vec<c_int>, c_int> {
    let mut strings: Vec<_> = words.iter().map(|word| OwnedString::new(word)).collect();
    let mut count = 0;
    // SAFETY: `OwnedString` is transparent. The result has `count` places, and is ours to free.
    unsafe {
        let found = api!(RedisModule_GetCommandKeys)(
            context,
            strings.as_mut_ptr().cast(),
            strings.len() as c_int,
            &mut count,
        );
        if found.is_null() {
            return match std::io::Error::last_os_error().raw_os_error() {
                Some(errno @ (libc::ENOENT | libc::EINVAL)) => Err(errno),
                _ => Ok(Vec::new()),
            };
        }
        let places = std::slice::from_raw_parts(found, count as usize).to_vec();
        api!(RedisModule_Free)(found.cast());
        Ok(places)
    }
}
