//! The server's ACL checks, which exist from 7.0.

use super::OK;
use super::string::OwnedString;
use super::valkey::{self, Verdict};
use crate::host::Db;
use redis_module::raw::{self, RedisModuleUser};
use std::ffi::c_int;

pub fn is_supported() -> bool {
    // SAFETY: only reads the pointer.
    unsafe { optional_api!(RedisModule_ACLCheckCommandPermissions).is_some() }
}

/// False if the user has been deleted, or the server cannot check.
fn check(user: &[u8], allows: impl FnOnce(*mut RedisModuleUser) -> Option<bool>) -> bool {
    let name = OwnedString::new(user);
    // SAFETY: the handle is used and freed before anything could delete the user.
    unsafe {
        let found =
            optional_api!(RedisModule_GetModuleUserFromUserName).map(|find| find(name.raw()));
        let Some(user) = found.filter(|user| !user.is_null()) else {
            return false;
        };
        let verdict = allows(user);
        api!(RedisModule_FreeModuleUser)(user);
        verdict == Some(true)
    }
}

fn strings(words: &[&[u8]]) -> Vec<OwnedString> {
    words.iter().map(|word| OwnedString::new(word)).collect()
}

pub fn may_run(user: &[u8], db: Db, command: &[&[u8]]) -> bool {
    let mut words = strings(command);
    // SAFETY: the user is valid, and `OwnedString` is transparent.
    check(user, |user| unsafe {
        if let Some(verdict) = valkey::check_in_database(user, db, &mut words) {
            return Some(verdict == Verdict::Allowed);
        }
        let run = optional_api!(RedisModule_ACLCheckCommandPermissions)?;
        Some(run(user, words.as_mut_ptr().cast(), words.len() as c_int) == OK)
    })
}

pub fn may_read(user: &[u8], db: Db, key: &[u8]) -> bool {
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
