//! Who a client is, and what it is in the middle of.

use super::OK;
use super::context::Context;
use super::string::OwnedString;
use crate::base::value::Bytes;
use crate::host::{Db, Host, ListedClient, User};
use redis_module::raw::{self, RedisModuleClientInfo};
use std::ffi::CStr;

/// From `CLIENT LIST`. `None` for a client with no connection, such as a script's.
pub fn listed<T>(host: &dyn Host, client_id: u64, read: fn(ListedClient) -> T) -> Option<T> {
    let reply = host
        .read(
            c"CLIENT",
            &[b"LIST", b"ID", client_id.to_string().as_bytes()],
        )
        .ok()?;
    ListedClient::all(&reply).next().map(read)
}

pub struct Connection {
    pub address: String,
    pub db: Db,
    pub is_in_transaction: bool,
    pub is_tracking: bool,
}

/// Cheaper than [`listed`].
///
/// # Safety
/// The client has a connection: Valkey 9.1 also finds a script's by its ID, and crashes on it.
pub unsafe fn connection_of(client_id: u64) -> Option<Connection> {
    let mut info = RedisModuleClientInfo {
        version: 1,
        flags: 0,
        id: 0,
        addr: [0; 46],
        port: 0,
        db: 0,
    };
    // SAFETY: `info` is a version 1 structure, and the server ends `addr` with a NUL.
    let host = unsafe {
        if api!(RedisModule_GetClientInfoById)((&raw mut info).cast(), client_id) != OK {
            return None;
        }
        CStr::from_ptr(info.addr.as_ptr()).to_string_lossy()
    };
    Some(Connection {
        address: format!("{host}:{}", info.port),
        db: info.db.into(),
        is_in_transaction: info.flags & u64::from(raw::REDISMODULE_CLIENTINFO_FLAG_MULTI) != 0,
        is_tracking: info.flags & u64::from(raw::REDISMODULE_CLIENTINFO_FLAG_TRACKING) != 0,
    })
}

/// `None` for a client with no connection, and for one with no user, such as the primary.
pub fn user_of_connection(context: &Context, client_id: u64) -> Option<Bytes> {
    // SAFETY: the context is valid, and the name is ours to free.
    let name = unsafe {
        OwnedString::adopt(api!(RedisModule_GetClientUserNameById)(
            context.raw(),
            client_id,
        ))
    };
    Some(name?.bytes().to_vec())
}

impl Context {
    pub(super) fn client_id(&self) -> u64 {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetClientId)(self.raw()) }
    }

    pub fn user(&self) -> User {
        if let Some(name) = user_of_connection(self, self.client_id()) {
            return User::Named(name);
        }
        // SAFETY: the context is valid, the name is ours to free, and it is asked for only where
        // there is a user.
        let name = unsafe {
            match optional_api!(RedisModule_GetCurrentUserName) {
                Some(current) if self.has_user() => OwnedString::adopt(current(self.raw())),
                None if self.in_script() => return User::Unknown,
                Some(_) | None => None,
            }
        };
        name.map_or(User::Internal, |name| User::Named(name.bytes().to_vec()))
    }

    pub fn in_exec(&self) -> bool {
        self.flags() & raw::REDISMODULE_CTX_FLAGS_MULTI != 0
    }

    pub fn in_script(&self) -> bool {
        self.flags() & raw::REDISMODULE_CTX_FLAGS_LUA != 0
    }
}
