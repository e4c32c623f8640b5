//! A command as a filter sees it, and the registration of filters.

use super::caller::{self, Connection};
use super::context::Context;
use super::string::{OwnedString, bytes_of};
use super::{acl, module};
use crate::base::value::Bytes;
use crate::catalog::Words;
use crate::guard::{FilterContext, Sender};
use crate::host::{Host, Level, ListedClient, Status};
use redis_module::raw::{self, RedisModuleCommandFilter, RedisModuleCommandFilterCtx};
use std::cell::Cell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr::null_mut;

/// `CLIENT LIST` takes about 2 ms for this many.
const MOST_CLIENTS_LISTED: u64 = 1000;

type Callback = unsafe extern "C" fn(*mut RedisModuleCommandFilterCtx);

/// A filter costs every command, so each is registered only while it is needed.
pub struct Registration(Cell<*mut RedisModuleCommandFilter>);

impl Default for Registration {
    fn default() -> Self {
        Self(Cell::new(null_mut()))
    }
}

impl Registration {
    pub fn is_active(&self) -> bool {
        !self.0.get().is_null()
    }

    /// The module's own calls are kept out of the filter. Unloading removes it.
    pub fn start(&self, context: &Context, callback: Callback) {
        self.register(
            context,
            callback,
            raw::REDISMODULE_CMDFILTER_NOSELF as c_int,
        );
    }

    pub fn start_with_own_calls(&self, context: &Context, callback: Callback) {
        self.register(context, callback, 0);
    }

    fn register(&self, context: &Context, callback: Callback, flags: c_int) {
        if !self.is_active() {
            // SAFETY: the context is valid.
            self.0.set(unsafe {
                api!(RedisModule_RegisterCommandFilter)(context.raw(), Some(callback), flags)
            });
        }
    }

    /// # Safety
    /// The server is not in the middle of running this filter: it would use the freed registration.
    pub unsafe fn stop(&self, context: &Context) {
        if self.is_active() {
            // SAFETY: the context is valid, and the handle is the registered one.
            unsafe {
                api!(RedisModule_UnregisterCommandFilter)(context.raw(), self.0.replace(null_mut()))
            };
        }
    }
}

/// The command being filtered; valid during the callback.
pub struct Filtered(*mut RedisModuleCommandFilterCtx);

impl Filtered {
    /// # Safety
    /// `filter` is valid for as long as the result lives.
    #[inline]
    pub unsafe fn new(filter: *mut RedisModuleCommandFilterCtx) -> Self {
        Self(filter)
    }

    pub fn replace(&mut self, index: usize, word: impl AsRef<[u8]>) {
        let word = OwnedString::new(word.as_ref()).into_raw();
        // SAFETY: the filter context is valid, and takes the string over.
        unsafe { api!(RedisModule_CommandFilterArgReplace)(self.0, index as c_int, word) };
    }

    /// Does nothing unless a connection has sent the command, and says so. A script or a module may
    /// only have lent its words: then growing them corrupts the heap, before Redis 7.0.8 and on Valkey 9.1.
    pub fn insert(&mut self, module: &module::Module, index: usize, words: &[&[u8]]) -> bool {
        let host = self.host(module);
        if host.is_in_script() || matches!(host.sender(), Sender::Module) {
            return false;
        }
        for word in words.iter().rev() {
            // SAFETY: the filter context is valid, and takes the string over.
            unsafe {
                api!(RedisModule_CommandFilterArgInsert)(
                    self.0,
                    index as c_int,
                    OwnedString::new(word).into_raw(),
                )
            };
        }
        true
    }

    pub fn words(&self) -> Vec<&[u8]> {
        (0..self.count()).map(|index| self.word(index)).collect()
    }

    /// From 7.2.
    pub fn client_id(&self) -> Option<u64> {
        // SAFETY: the filter context is valid.
        unsafe { optional_api!(RedisModule_CommandFilterGetClientId).map(|id_of| id_of(self.0)) }
    }

    pub fn host<'a>(&'a self, module: &'a module::Module) -> FilterHost<'a> {
        let script_client = module.guard.script_client.get();
        FilterHost {
            client_id: self.client_id(),
            script_client: script_client.filter(|_| !module.sizes.may_have_held_commands()),
            // SAFETY: the detached context has a client and lives as long as the module.
            context: unsafe { Context::new(module.detached) },
            command: PhantomData,
        }
    }
}

impl Words for Filtered {
    #[inline]
    fn count(&self) -> usize {
        // SAFETY: the filter context is valid.
        unsafe { unchecked_api!(RedisModule_CommandFilterArgsCount)(self.0) as usize }
    }

    #[inline(always)]
    fn word(&self, index: usize) -> &[u8] {
        // SAFETY: the filter context is valid, and an index past the end gives null.
        unsafe {
            let word = unchecked_api!(RedisModule_CommandFilterArgGet)(self.0, index as c_int);
            if word.is_null() { &[] } else { bytes_of(word) }
        }
    }
}

/// The server during a filter. The context stays private, so that no key can be reached.
pub struct FilterHost<'a> {
    context: Context,
    /// Both from 7.2.
    client_id: Option<u64>,
    script_client: Option<u64>,
    /// The context must not outlive the filter's callback.
    command: PhantomData<&'a Filtered>,
}

impl FilterHost<'_> {
    pub fn is_in_script(&self) -> bool {
        self.context.in_script()
    }

    pub fn connection(&self) -> Option<Connection> {
        let client_id = self
            .client_id
            .filter(|_| !self.is_in_script() && matches!(self.sender(), Sender::User(_)))?;
        // SAFETY: outside a script, only a client with a connection is found by its ID.
        unsafe { caller::connection_of(client_id) }
    }
}

impl FilterContext for FilterHost<'_> {
    fn status(&self) -> Status {
        self.context.status()
    }

    fn now_ms(&self) -> u64 {
        // SAFETY: takes no arguments. The server's cached clock is not current during a filter.
        unsafe { api!(RedisModule_Milliseconds)() as u64 }
    }

    fn knows_resp3(&self) -> bool {
        super::reply::knows_resp3()
    }

    fn has_valid_arity(&self, words: &[&[u8]]) -> bool {
        // SAFETY: the context is valid, and the server only looks at the words.
        unsafe { super::native_keys::positions(self.context.raw(), words) }
            .is_some_and(|keys| !keys.is_empty())
    }

    fn sender(&self) -> Sender {
        match if self.is_in_script() {
            self.script_client
        } else {
            self.client_id
        } {
            Some(id) => {
                caller::user_of_connection(&self.context, id).map_or(Sender::Module, Sender::User)
            }
            None => Sender::Unknown,
        }
    }

    fn describe_sender(&self) -> String {
        self.connection()
            .map_or("an unknown client".into(), |connection| connection.address)
    }

    fn user_may_run(&self, user: &[u8], command: &[&[u8]]) -> Option<bool> {
        acl::may_run(user, None, command)
    }

    fn possible_senders(&self, words: &[&[u8]]) -> Vec<Bytes> {
        let is_needed = self.client_id.is_none() && acl::is_supported() && !self.is_in_script();
        let is_quick = || {
            self.context.info(c"clients").number("connected_clients") <= Some(MOST_CLIENTS_LISTED)
        };
        let Some(Ok(reply)) =
            (is_needed && is_quick()).then(|| self.context.read(c"CLIENT", &[b"LIST"]))
        else {
            return Vec::new();
        };
        // Only a client with a command that has been read and not yet run holds any arguments.
        let argument_bytes = words.iter().map(|word| word.len() as u64).sum::<u64>();
        let senders =
            ListedClient::all(&reply).filter(|client| client.number("argv-mem") == argument_bytes);
        senders
            .map(|client| client.field("user").to_vec())
            .collect()
    }

    fn warn(&self, message: &str) {
        self.context.log(Level::Warning, message);
    }
}
