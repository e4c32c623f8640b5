//! A server for the tests of scheduling. It has hashes, streams with one group, and a clock that
//! stands still.

pub mod stream;

use super::{
    Answer, BlockedRead, Caller, Condition, Db, Direction, EntryVisitor, Environment, Info,
    KeyInfo, KeyType, KeyVisitor, Keyspace, Level, NativeCommands, Passing, Reply, Rights,
    ScanCursor, ServerFault, Shape, Status, User, Waiter, Wakeup, WorkMeter, WriteBan,
    missing_command,
};
use crate::base::clock::{Clock, ManualClock};
use crate::base::error::{Code, Result};
use crate::base::id::Id;
use crate::base::resp::Reader;
use crate::base::value::{Bytes, Value};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::vec::IntoIter;

pub struct FakeHost {
    pub clock: &'static ManualClock,
    pub status: Cell<Status>,
    /// Of the one database.
    pub hashes: RefCell<BTreeMap<Bytes, BTreeMap<Bytes, Bytes>>>,
    pub streams: RefCell<BTreeMap<Bytes, stream::FakeStream>>,
    /// Whether `XPENDING` finds its group on a key that is not among `streams`.
    pub has_group: Cell<bool>,
    /// Raised by a test for each command of a client.
    pub commands: Cell<u32>,
    pub log: RefCell<Vec<String>>,
    /// What the clients that waited were told.
    pub answers: Rc<RefCell<Vec<Result<Value>>>>,
    started: Instant,
    slept: Cell<Duration>,
    work_meter: WorkMeter,
    write_ban: WriteBan,
    seeds_drawn: Cell<u64>,
}

impl Default for FakeHost {
    fn default() -> Self {
        let clock = ManualClock::new();
        Self {
            clock,
            status: Cell::default(),
            hashes: RefCell::default(),
            streams: RefCell::default(),
            has_group: Cell::new(true),
            commands: Cell::default(),
            log: RefCell::default(),
            answers: Rc::default(),
            started: clock.now(),
            slept: Cell::default(),
            work_meter: WorkMeter::default(),
            write_ban: WriteBan::default(),
            seeds_drawn: Cell::new(0),
        }
    }
}

impl FakeHost {
    /// Lets time pass in which the thread does no work.
    pub fn sleep(&self, span: Duration) {
        self.clock.advance(span);
        self.slept.update(|slept| slept + span);
    }
}

fn array<'a>(strings: impl Iterator<Item = &'a Bytes>) -> Bytes {
    stream::list(strings.map(|string| stream::bulk(string)))
}

struct NoInfo;

impl Info for NoInfo {
    fn text(&self, _: &str) -> Option<String> {
        None
    }
}

impl NativeCommands for FakeHost {
    fn read(&self, command: &CStr, args: &[&[u8]]) -> Result<Reply<'_>> {
        if let Some(reply) = stream::run(
            &mut self.streams.borrow_mut(),
            self.now_ms(),
            command.to_bytes(),
            args,
        ) {
            return Ok(Reply(Box::new(reply)));
        }
        let mut hashes = self.hashes.borrow_mut();
        let flag = |is_set: bool| format!(":{}\r\n", u8::from(is_set)).into_bytes();
        let reply = match (command.to_bytes(), args) {
            (b"EXISTS", [key]) => flag(hashes.contains_key(*key)),
            (b"UNLINK", [key]) => flag(hashes.remove(*key).is_some()),
            (b"HGETALL", [key]) => {
                array(hashes[*key].iter().flat_map(|(name, value)| [name, value]))
            }
            (b"HSET", [key, fields @ ..]) => {
                let pairs = fields
                    .chunks(2)
                    .map(|pair| (pair[0].to_vec(), pair[1].to_vec()));
                hashes.entry(key.to_vec()).or_default().extend(pairs);
                flag(true)
            }
            (b"HMGET", [key, names @ ..]) => stream::list(names.iter().map(|name| {
                hashes[*key]
                    .get(*name)
                    .map_or(b"$-1\r\n".to_vec(), |value| stream::bulk(value))
            })),
            (b"HDEL", [key, names @ ..]) => {
                hashes
                    .get_mut(*key)
                    .into_iter()
                    .for_each(|hash| hash.retain(|name, _| !names.contains(&&name[..])));
                hashes.retain(|_, hash| !hash.is_empty());
                flag(true)
            }
            (b"HSCAN", [key, ..]) => stream::list([
                stream::bulk(b"0"),
                array(hashes[*key].iter().flat_map(|(name, value)| [name, value])),
            ]),
            (b"XPENDING", _) if self.has_group.get() => array([].iter()),
            (b"XPENDING", _) => return Err(Code::NoGroup.with("no such group")),
            _ => return Err(missing_command(command)),
        };
        Ok(Reply(Box::new(reply)))
    }

    fn write(&self, command: &CStr, args: &[&[u8]]) -> Result<Reply<'_>> {
        let status = self.status.get();
        assert!(
            !status.paused && !status.replica,
            "{command:?} was not held"
        );
        self.write_ban.require_lifted()?;
        self.read(command, args)
    }

    fn write_ban(&self) -> &WriteBan {
        &self.write_ban
    }

    fn arguments_written(&self) -> u64 {
        0
    }

    fn work_meter(&self) -> &WorkMeter {
        &self.work_meter
    }

    fn has_command(&self, _: &CStr) -> bool {
        true
    }
}

impl Keyspace for FakeHost {
    fn db(&self) -> Db {
        0
    }

    fn select(&self, db: Db) -> bool {
        db == 0
    }

    fn filled_databases(&self) -> Vec<Db> {
        vec![0]
    }

    fn key_info(&self, key: &[u8]) -> Option<KeyInfo> {
        if let Some(stream) = self.streams.borrow().get(key) {
            return Some(KeyInfo {
                kind: KeyType::Stream,
                length: stream.entries.len() as u64,
                expires: false,
            });
        }
        let length = self.hashes.borrow().get(key)?.len() as u64;
        Some(KeyInfo {
            kind: KeyType::Hash,
            length,
            expires: false,
        })
    }

    fn known_shape(&self, _: &[u8]) -> Option<Shape> {
        None
    }

    fn expires_at_ms(&self, _: &[u8]) -> Option<u64> {
        None
    }

    fn hollow_out_quietly(&self, key: &[u8], _: Option<u64>) -> Result<()> {
        self.write(c"UNLINK", &[key]).map(drop)
    }

    fn iterate(
        &self,
        key: &[u8],
        ids: RangeInclusive<Id>,
        direction: Direction,
        visit: &mut EntryVisitor,
    ) {
        self.streams
            .borrow()
            .get(key)
            .inspect(|stream| stream.visit(ids, direction, visit));
    }

    fn scan(&self, _: &mut ScanCursor, visit: &mut KeyVisitor) -> bool {
        self.hashes
            .borrow()
            .keys()
            .for_each(|key| visit(key, KeyType::Hash));
        false
    }

    fn without_touching(&self, _: &[u8], reads: &mut dyn FnMut()) {
        reads();
    }

    fn subscribe_to_keyspace(&self) {}
}

impl Condition for FakeHost {
    fn status(&self) -> Status {
        self.status.get()
    }

    fn memory_ratio(&self) -> f32 {
        0.0
    }

    fn has_fault(&self, _: ServerFault) -> bool {
        false
    }

    fn info(&self, _: &CStr) -> Box<dyn Info> {
        Box::new(NoInfo)
    }

    fn start_counting_commands(&self) {
        self.commands.set(0);
    }

    fn stop_counting_commands(&self) -> u32 {
        self.commands.get()
    }
}

impl Environment for FakeHost {
    fn clock(&self) -> &'static dyn Clock {
        self.clock
    }

    fn now_ms(&self) -> u64 {
        self.clock.since(self.started).as_millis() as u64
    }

    fn thread_cpu_time(&self) -> Duration {
        self.clock.since(self.started) - self.slept.get()
    }

    fn random_seed(&self) -> u64 {
        self.seeds_drawn.replace(self.seeds_drawn.get() + 1)
    }

    fn log(&self, _: Level, message: &str) {
        self.log.borrow_mut().push(message.into());
    }

    fn publish(&self, _: &[u8], _: &[u8]) {}
}

impl Rights for FakeHost {
    fn checks_acls(&self) -> bool {
        false
    }

    fn user_may_run(&self, _: &[u8], _: &[&[u8]]) -> bool {
        true
    }

    fn user_may_read(&self, _: &[u8], _: &[u8]) -> bool {
        true
    }
}

impl Caller for FakeHost {
    fn connection(&self) -> Option<u64> {
        None
    }
    fn can_wait_unnoticed(&self) -> bool {
        true
    }
    fn is_in_exec(&self) -> bool {
        false
    }
    fn is_tracking(&self) -> bool {
        false
    }

    fn user(&self) -> User {
        User::Internal
    }
    fn describe(&self) -> String {
        "a test".into()
    }
    fn can_wait(&self) -> bool {
        true
    }
    fn is_replicated(&self) -> bool {
        false
    }
    fn may_run(&self, _: &CStr, _: &[&[u8]]) -> Option<bool> {
        Some(true)
    }
    fn pass_on(&self, command: &CStr, _: &[&[u8]], _: Passing) -> Result<Answer> {
        Err(missing_command(command))
    }
    fn relay(
        &self,
        command: &CStr,
        _: &[&[u8]],
        _: &mut dyn FnMut(Reader) -> bool,
    ) -> Result<bool> {
        Err(missing_command(command))
    }

    fn block_on_keys(
        &self,
        _: &[&[u8]],
        _: u64,
        read: Rc<dyn BlockedRead>,
    ) -> Result<Box<dyn Wakeup>> {
        Ok(Box::new((read, self.answers.clone())))
    }

    fn wait(&self) -> Result<Box<dyn Waiter>> {
        Ok(Box::new(FakeWaiter(self.answers.clone())))
    }
}

struct FakeWaiter(Rc<RefCell<Vec<Result<Value>>>>);

impl Waiter for FakeWaiter {
    fn pass_on(self: Box<Self>, command: &CStr, _: &[&[u8]], _: Passing) {
        self.answer(Err(missing_command(command)));
    }

    fn is_gone(&self) -> bool {
        false
    }
    fn answer(self: Box<Self>, answer: Result<Value>) {
        self.0.borrow_mut().push(answer);
    }
    fn begin_array(&mut self, _: usize) -> bool {
        false
    }
    fn write_items(&mut self, _: &mut IntoIter<Value>, _: &dyn Fn() -> bool) -> bool {
        true
    }
}

impl Wakeup for (Rc<dyn BlockedRead>, Rc<RefCell<Vec<Result<Value>>>>) {
    fn answer(&self, answer: Result<Value>) {
        self.0.has_left();
        self.1.borrow_mut().push(answer);
    }
}
