//! The server's strings, as bytes.

use redis_module::raw::RedisModuleString;
use std::ptr::null_mut;

/// A string that this module holds one reference to.
#[repr(transparent)]
pub struct OwnedString(*mut RedisModuleString);

impl OwnedString {
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the server copies `bytes`; without a context the string is ours to free.
        Self(unsafe {
            api!(RedisModule_CreateString)(null_mut(), bytes.as_ptr().cast(), bytes.len())
        })
    }

    /// # Safety
    /// `string` is null, or a reference that the caller gives up.
    pub unsafe fn adopt(string: *mut RedisModuleString) -> Option<Self> {
        (!string.is_null()).then(|| Self(string))
    }

    pub fn raw(&self) -> *mut RedisModuleString {
        self.0
    }

    /// Gives the reference away.
    pub fn into_raw(self) -> *mut RedisModuleString {
        std::mem::ManuallyDrop::new(self).0
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the string lives as long as `self`.
        unsafe { bytes_of(self.0) }
    }
}

impl Drop for OwnedString {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this gives up our one reference.
        unsafe { api!(RedisModule_FreeString)(null_mut(), self.0) }
    }
}

/// # Safety
/// `string` stays alive and unchanged for `'a`.
#[inline]
pub unsafe fn bytes_of<'a>(string: *const RedisModuleString) -> &'a [u8] {
    let mut length = 0;
    // SAFETY: a server that made a string has this function, which answers
    // a pointer to `length` bytes inside `string`.
    unsafe {
        let start = unchecked_api!(RedisModule_StringPtrLen)(string, &mut length);
        std::slice::from_raw_parts(start.cast(), length)
    }
}

/// # Safety
/// `argv` holds `argc` strings that stay alive and unchanged for `'a`.
pub unsafe fn words_of<'a>(
    argv: *mut *mut RedisModuleString,
    argc: std::ffi::c_int,
) -> Vec<&'a [u8]> {
    // SAFETY: each index is below `argc`.
    (0..argc.max(0) as usize)
        .map(|index| unsafe { bytes_of(*argv.add(index)) })
        .collect()
}
