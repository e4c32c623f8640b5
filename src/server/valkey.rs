//! What Valkey needs beyond Redis.

use super::OK;
use super::string::OwnedString;
use crate::host::Db;
use redis_module::raw::RedisModuleUser;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

/// A function that the crate's header does not declare.
fn find_function(name: &CStr) -> Option<*mut c_void> {
    let mut found: *mut c_void = null_mut();
    // SAFETY: `found` is a place for one function pointer.
    (unsafe { api!(RedisModule_GetApi)(name.as_ptr(), (&raw mut found).cast()) } == OK)
        .then_some(found)
}

pub fn is_valkey() -> bool {
    find_function(c"ValkeyModule_Alloc").is_some()
}

#[derive(PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    WrongDatabase,
    Denied,
}

/// From Valkey 9.1 a user can be limited to some databases, and only this check knows of that.
///
/// # Safety
/// `user` is valid.
pub unsafe fn check_in_database(
    user: *mut RedisModuleUser,
    db: Db,
    command: &mut [OwnedString],
) -> Option<Verdict> {
    type Check = unsafe extern "C" fn(
        *mut RedisModuleUser,
        *mut OwnedString,
        c_int,
        c_int,
        *mut c_int,
    ) -> c_int;
    const DENIED_FOR_DATABASE: c_int = 4;

    let (check, mut reason) = (find_function(c"ValkeyModule_ACLCheckPermissions")?, 0);
    // SAFETY: this is the function's signature, and `OwnedString` is transparent.
    let outcome = unsafe {
        std::mem::transmute::<*mut c_void, Check>(check)(
            user,
            command.as_mut_ptr(),
            command.len() as c_int,
            db as c_int,
            &mut reason,
        )
    };
    Some(match (outcome, reason) {
        (OK, _) => Verdict::Allowed,
        (_, DENIED_FOR_DATABASE) => Verdict::WrongDatabase,
        _ => Verdict::Denied,
    })
}

/// Valkey 9.1.0's `SetLRU` multiplies its milliseconds by 1000 where it should divide, and keeps
/// 24 bits of the result as seconds. This argument comes out as `idle_ms`, to within 4 s.
pub fn misread_as(idle_ms: i64) -> i64 {
    const MODULUS: i64 = 1 << 21;
    const INVERSE_OF_125: i64 = 620757;
    (idle_ms / 1000 + 4) / 8 % MODULUS * INVERSE_OF_125 % MODULUS
}
