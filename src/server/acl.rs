//! The server's ACL checks, which exist from 7.0.

use super::OK;
use super::context::Context;
use super::string::OwnedString;
use super::valkey::{self, Verdict};
use crate::host::Db;
use redis_module::raw::{self, RedisModuleUser};
use std::ffi::c_int;

pub fn is_supported() -> bool {
    // SAFETY: only reads the pointer.
    unsafe { optional_api!(RedisModule_ACLCheckCommandPermissions).is_some() }
}

/// `None` if `ACL USERS` does not list the user, or the server cannot check.
fn check(user: &[u8], allows: impl FnOnce(*mut RedisModuleUser) -> Option<bool>) -> Option<bool> {
    let name = OwnedString::new(user);
    // SAFETY: the handle is used and freed before anything could delete the user.
    unsafe {
        let user = optional_api!(RedisModule_GetModuleUserFromUserName)?(name.raw());
        if user.is_null() {
            return None;
        }
        let verdict = allows(user);
        api!(RedisModule_FreeModuleUser)(user);
        verdict
    }
}

fn strings(words: &[&[u8]]) -> Vec<OwnedString> {
    words.iter().map(|word| OwnedString::new(word)).collect()
}

/// Without `db`, a limit to some databases is not taken into account.
pub fn may_run(user: &[u8], db: Option<Db>, command: &[&[u8]]) -> Option<bool> {
    let mut words = strings(command);
    // SAFETY: the user is valid, and `OwnedString` is transparent.
    check(user, |user| unsafe {
        if let Some(verdict) = db.and_then(|db| valkey::check_in_database(user, db, &mut words)) {
            return Some(verdict == Verdict::Allowed);
        }
        let run = optional_api!(RedisModule_ACLCheckCommandPermissions)?;
        Some(run(user, words.as_mut_ptr().cast(), words.len() as c_int) == OK)
    })
}

pub fn log_denial(context: &Context, user: &[u8], command: &[u8]) {
    let command = OwnedString::new(&command.to_ascii_lowercase());
    // SAFETY: the context has a client, the user is valid, and the server copies the name.
    check(user, |user| unsafe {
        let reason = raw::RedisModuleACLLogEntryReason_REDISMODULE_ACL_LOG_CMD;
        optional_api!(RedisModule_ACLAddLogEntry)?(context.raw(), user, command.raw(), reason);
        Some(true)
    });
}

pub fn may_read(user: &[u8], db: Db, key: &[u8]) -> Option<bool> {
    let mut probe = strings(&[b"XLEN", key]);
    // SAFETY: the user and the key are valid.
    check(user, |user| unsafe {
        let access = optional_api!(RedisModule_ACLCheckKeyPermissions)?;
        let has_key = access(
            user,
            probe[1].raw(),
            raw::REDISMODULE_CMD_KEY_ACCESS as c_int,
        ) == OK;
        // The check on a key knows no database, and the user need not have the probe's command.
        Some(
            has_key
                && valkey::check_in_database(user, db, &mut probe) != Some(Verdict::WrongDatabase),
        )
    })
}
