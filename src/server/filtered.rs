//! The command being filtered, and the little that a filter may ask of the server.

use super::context::Context;
use super::filter_api::FilteredWords;
use super::module::Module;
use super::string::OwnedString;
use super::{acl, connection, native_keys, reply};
use crate::base::text::printable;
use crate::filter::Command;
use crate::guard::{Connection, FilterContext, Sender, reserved};
use crate::host::{
    Condition, Db, Environment, Level, ListedClient, NativeCommands, ServerFault, Status,
};
use crate::native::{Request, Words};
use std::marker::PhantomData;

pub struct Filtered<'a> {
    pub words: FilteredWords,
    pub module: &'a Module,
}

impl Words for Filtered<'_> {
    #[inline]
    fn count(&self) -> usize {
        self.words.count()
    }

    #[inline(always)]
    fn word(&self, index: usize) -> &[u8] {
        self.words.word(index)
    }
}

impl Command for Filtered<'_> {
    fn client_id(&self) -> Option<u64> {
        self.words.client_id()
    }

    fn host(&self, script_client: Option<u64>) -> impl FilterContext {
        FilterHost {
            client_id: self.client_id(),
            script_client,
            // SAFETY: the detached context has a client and lives as long as the module.
            context: unsafe { Context::new(self.module.detached) },
            command: PhantomData::<&Self>,
        }
    }

    fn replace(&mut self, place: usize, word: &[u8]) {
        self.words.put(place, OwnedString::new(word));
    }

    fn repeat(&mut self, from: usize, to: usize) {
        self.words.put(to, OwnedString::new(self.word(from)));
    }
}

/// The server during a filter. The context stays private, so that no key can be reached.
struct FilterHost<'a> {
    context: Context,
    /// Both from 7.2.
    client_id: Option<u64>,
    script_client: Option<u64>,
    /// The context must not outlive the filter's callback.
    command: PhantomData<&'a Filtered<'a>>,
}

impl FilterHost<'_> {
    /// Only a client with a command that has been read and not yet finished holds any arguments.
    fn listed_senders(&self, words: &[&[u8]]) -> Option<Vec<Connection>> {
        let reply = self.context.read(c"CLIENT", &[b"LIST"]).ok()?;
        let argument_bytes = words.iter().map(|word| word.len() as u64).sum::<u64>();
        let is_in_script = self.is_in_script();
        let may_be_sender = |client: &ListedClient| match client.number("argv-mem") {
            held if is_in_script => held > 0 && Request::may_run_script(client.field("cmd")),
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
        reply::knows_resp3()
    }

    fn has_fault(&self, fault: ServerFault) -> bool {
        self.context.has_fault(fault)
    }

    fn key_places(&self, words: &[&[u8]]) -> Option<Vec<usize>> {
        // SAFETY: the context is valid, and the server only looks at the words.
        let places = unsafe { native_keys::positions(self.context.raw(), words) }.ok()?;
        Some(places.into_iter().map(|place| place as usize).collect())
    }

    fn unsaved_changes(&self) -> Option<u64> {
        self.context
            .info(c"persistence")
            .number("rdb_changes_since_last_save")
    }

    fn is_in_script(&self) -> bool {
        self.context.in_script()
    }

    fn is_in_exec(&self) -> bool {
        self.context.in_exec()
    }

    fn sender_id(&self) -> Option<u64> {
        match self.is_in_script() {
            true => self.script_client,
            false => self.client_id,
        }
    }

    fn sender(&self) -> Sender {
        match self.sender_id() {
            Some(id) => connection::user_of_connection(&self.context, id)
                .map_or(Sender::Module, Sender::User),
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
                let found = unsafe { connection::connection_of(id) };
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
