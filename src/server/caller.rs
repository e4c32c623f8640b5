//! The client whose command is running, as a [`Caller`].

use super::context::Context;
use super::string::OwnedString;
use super::{OK, blocking};
use crate::access;
use crate::host::{Caller, Host, ListedClient, User, Waiter};
use crate::text::printable;
use redis_module::raw::{self, RedisModuleClientInfo};
use std::ffi::CStr;

/// From `CLIENT LIST`. `None` for a client with no connection, such as a script's.
pub fn listed_address(host: &dyn Host, client_id: u64) -> Option<String> {
    let reply = host
        .read(
            c"CLIENT",
            &[b"LIST", b"ID", client_id.to_string().as_bytes()],
        )
        .ok()?;
    let client = ListedClient::all(&reply).next()?;
    Some(printable(client.field("addr")))
}

/// Cheaper than [`listed_address`].
///
/// # Safety
/// The client has a connection: Valkey 9.1 also finds a script's by its ID, and crashes on it.
unsafe fn address_of(client_id: u64) -> Option<String> {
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
    Some(format!("{host}:{}", info.port))
}

impl Context {
    fn client_id(&self) -> u64 {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetClientId)(self.raw()) }
    }

    fn in_script(&self) -> bool {
        self.flags() & raw::REDISMODULE_CTX_FLAGS_LUA != 0
    }
}

impl Caller for Context {
    fn user(&self) -> User {
        // SAFETY: the context is valid, each name is ours to free, and the current user is asked
        // for only where there is one.
        let name = unsafe {
            let connected = OwnedString::adopt(api!(RedisModule_GetClientUserNameById)(
                self.raw(),
                self.client_id(),
            ));
            match optional_api!(RedisModule_GetCurrentUserName) {
                _ if connected.is_some() || !self.in_script() => connected,
                Some(current) if self.has_user() => OwnedString::adopt(current(self.raw())),
                Some(_) => None,
                None => return User::Unknown,
            }
        };
        name.map_or(User::Internal, |name| User::Named(name.bytes().to_vec()))
    }

    fn describe(&self) -> String {
        let elsewhere = || {
            if self.in_script() {
                "script"
            } else {
                "internal"
            }
            .to_owned()
        };
        let address = if self.can_wait() {
            // SAFETY: only a client with a connection can block.
            unsafe { address_of(self.client_id()) }
        } else {
            listed_address(self, self.client_id())
        };
        access::describe(&self.user(), &address.unwrap_or_else(elsewhere))
    }

    fn can_wait(&self) -> bool {
        let cannot = raw::REDISMODULE_CTX_FLAGS_LUA
            | raw::REDISMODULE_CTX_FLAGS_MULTI
            | raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING;
        self.flags() & cannot == 0 && !self.is_replicated()
    }

    fn is_replicated(&self) -> bool {
        self.flags() & (raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
            != 0
    }

    fn wait(&self) -> Box<dyn Waiter> {
        blocking::block(self)
    }
}
