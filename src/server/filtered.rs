//! A command as a filter sees it, and the registration of filters.

use super::caller;
use super::context::Context;
use super::string::{OwnedString, bytes_of};
use super::{acl, module};
use crate::base::text::printable;
use crate::catalog::{Native, Words};
use crate::guard::{Connection, FilterContext, Rewrite, Sender, reserved};
use crate::host::{
    Condition, Db, Environment, Level, ListedClient, NativeCommands, ServerFault, Status,
};
use redis_module::raw::{self, RedisModuleCommandFilter, RedisModuleCommandFilterCtx};
use std::cell::Cell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr::null_mut;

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
        self.put(index, OwnedString::new(word.as_ref()));
    }

    /// Puts the word at `from` at `to` as well.
    pub fn repeat(&mut self, from: usize, to: usize) {
        self.put(to, OwnedString::new(self.word(from)));
    }

    fn put(&mut self, index: usize, word: OwnedString) {
        // SAFETY: the filter context is valid, and takes the string over.
        unsafe {
            api!(RedisModule_CommandFilterArgReplace)(self.0, index as c_int, word.into_raw())
        };
    }

    pub fn rewrite(&mut self, rewrite: Rewrite) {
        self.replace(0, &*rewrite.name);
        if let Some(word) = rewrite.first_argument {
            self.replace(1, word);
        }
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
    pub fn sender_id(&self) -> Option<u64> {
        match self.is_in_script() {
            true => self.script_client,
            false => self.client_id,
        }
    }

    /// Only a client with a command that has been read and not yet finished holds any arguments.
    fn listed_senders(&self, words: &[&[u8]]) -> Option<Vec<Connection>> {
        let reply = self.context.read(c"CLIENT", &[b"LIST"]).ok()?;
        let argument_bytes = words.iter().map(|word| word.len() as u64).sum::<u64>();
        let runs_script = |name: &[u8]| {
            matches!(
                Native::of(name),
                Some(Native::Script | Native::EndTransaction)
            )
        };
        let is_in_script = self.is_in_script();
        let may_be_sender = |client: &ListedClient| match client.number("argv-mem") {
            held if is_in_script => held > 0 && runs_script(client.field("cmd")),
            held => held == argument_bytes,
        };
        let senders = ListedClient::all(&reply).filter(may_be_sender);
        let connections = senders.map(|client| Connection {
            user: client.field("user").to_vec(),
            address: printable(client.field("addr")),
            db: client.number("db") as Db,
            is_in_transaction: client.field("flags").contains(&b'x'),
        });
        Some(connections.collect())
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

    fn has_fault(&self, fault: ServerFault) -> bool {
        self.context.has_fault(fault)
    }

    fn key_places(&self, words: &[&[u8]]) -> Option<Vec<usize>> {
        // SAFETY: the context is valid, and the server only looks at the words.
        let places = unsafe { super::native_keys::positions(self.context.raw(), words) }.ok()?;
        Some(places.into_iter().map(|place| place as usize).collect())
    }

    fn is_in_script(&self) -> bool {
        self.context.in_script()
    }

    fn is_in_exec(&self) -> bool {
        self.context.in_exec()
    }

    fn sender(&self) -> Sender {
        match self.sender_id() {
            Some(id) => {
                caller::user_of_connection(&self.context, id).map_or(Sender::Module, Sender::User)
            }
            None => Sender::Unknown,
        }
    }

    fn user_may_run(&self, user: &[u8], command: &[&[u8]]) -> Option<bool> {
        acl::may_run(user, None, command)
    }

    fn connections(&self, words: &[&[u8]], may_list: &dyn Fn(u64) -> bool) -> Vec<Connection> {
        match (self.sender(), self.sender_id()) {
            (Sender::User(user), Some(id)) => {
                // SAFETY: the server has found this client's user, which it does among connections.
                let found = unsafe { caller::connection_of(id) };
                Vec::from_iter(found.map(|found| Connection {
                    user,
                    address: found.address,
                    db: found.db,
                    is_in_transaction: found.is_in_transaction,
                }))
            }
            (Sender::Unknown, _) => {
                let clients = self.context.info(c"clients").number("connected_clients");
                let listed = clients.filter(|&clients| may_list(clients));
                (listed.and_then(|_| self.listed_senders(words))).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    fn is_read_only(&self, words: &[&[u8]]) -> bool {
        let subcommand = words[..words.len().min(2)].join(&b'|');
        let reply = self
            .context
            .read(c"COMMAND", &[b"INFO", words[0], &subcommand]);
        reply.is_ok_and(|reply| {
            reply.reader().any().is_ok_and(|commands| {
                let flags = commands
                    .items()
                    .iter()
                    .filter_map(|command| command.items().get(2));
                flags
                    .flat_map(|flags| flags.items())
                    .any(|flag| flag.bytes().is_ok_and(|flag| flag == b"readonly"))
            })
        })
    }

    fn gains_nothing(&self, user: &[u8], words: &[&[u8]], is_write: bool) -> bool {
        reserved::gains_nothing(&self.context, user, words, is_write)
    }

    fn has_user(&self, user: &[u8]) -> bool {
        match acl::is_supported() {
            true => acl::may_run(user, None, &[b"PING"]).is_some(),
            false => (self.context.read(c"ACL", &[b"GETUSER", user]))
                .is_ok_and(|reply| !reply.reader().skip_nil()),
        }
    }

    fn warn(&self, message: &str) {
        self.context.log(Level::Warning, message);
    }
}
