//! Clients that are blocked on keys. The server times them out, redirects them when their slot
//! moves, and releases them on a demotion, as it does with a native read.

use super::blocking::MayBlock;
use super::caller::CommandContext;
use super::context::Context;
use super::module::ServerLock;
use super::string::{OwnedString, bytes_of};
use super::{ERR, OK, entry, reply};
use crate::base::error::Result;
use crate::base::panics::{catch_panic, fault};
use crate::base::value::Value;
use crate::host::{Answer, BlockedRead, Wakeup};
use redis_module::raw::{self, RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};
use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::rc::{Rc, Weak};

enum State {
    Waiting,
    /// A tick has the answer, which the timeout callback sends.
    Answering(Result<Value>),
    Over,
}

/// The server holds the only strong reference, as the client's private data.
struct Blocked {
    read: Rc<dyn BlockedRead>,
    handle: Cell<*mut RedisModuleBlockedClient>,
    state: RefCell<State>,
    /// Its client's ID, while that is among the filter's answered readers.
    answered: Cell<Option<u64>>,
}

impl Blocked {
    fn is_waiting(&self) -> bool {
        matches!(*self.state.borrow(), State::Waiting)
    }

    /// Answers the state before.
    fn leave(&self, next: State) -> State {
        let before = self.state.replace(next);
        if matches!(before, State::Waiting) {
            self.read.has_left();
        }
        before
    }

    /// # Safety
    /// `context` is that of one of this client's callbacks, and the result is not kept beyond it.
    unsafe fn of<'a>(context: *mut RedisModuleCtx) -> Option<&'a Self> {
        // SAFETY: the private data is the pointer from `block`, which only `on_free` gives up.
        unsafe {
            api!(RedisModule_GetBlockedClientPrivateData)(context)
                .cast::<Self>()
                .as_ref()
        }
    }
}

impl Wakeup for Weak<Blocked> {
    /// `SignalKeyAsReady` would run every reader of the key in one go, outside any slice. On Redis
    /// 7.0 it would also do nothing for a key that is gone.
    fn answer(&self, answer: Result<Value>) {
        if let Some(blocked) = self.upgrade().filter(|blocked| blocked.is_waiting()) {
            blocked.leave(State::Answering(answer));
            // SAFETY: the handle is valid until `on_free`, and the client has not been unblocked.
            // For a client that is blocked on keys, this runs the timeout callback.
            unsafe { api!(RedisModule_UnblockClient)(blocked.handle.get(), null_mut()) };
        }
    }
}

pub fn block(
    permission: MayBlock,
    keys: &[&[u8]],
    timeout_ms: u64,
    read: Rc<dyn BlockedRead>,
) -> Box<dyn Wakeup> {
    let blocked = Rc::new(Blocked {
        read,
        handle: Cell::new(null_mut()),
        state: RefCell::new(State::Waiting),
        answered: Cell::default(),
    });
    let mut keys: Vec<_> = keys.iter().map(|key| OwnedString::new(key)).collect();
    let (context, data) = (
        permission.context().raw(),
        Rc::into_raw(blocked.clone()).cast_mut().cast(),
    );
    let (timeout, count, keys) = (
        timeout_ms.cast_signed(),
        keys.len() as c_int,
        keys.as_mut_ptr().cast(),
    );
    // SAFETY: `MayBlock` vouches for the context, `OwnedString` is transparent, and the server
    // takes its own references to the keys. It calls `on_free` once for `data`.
    unsafe {
        let (ready, timed_out, free) = (
            Some(on_ready as _),
            Some(on_timeout as _),
            Some(on_free as _),
        );
        let also_when_deleted = raw::REDISMODULE_BLOCK_UNBLOCK_DELETED as c_int;
        let handle = match optional_api!(RedisModule_BlockClientOnKeysWithFlags) {
            Some(block) => block(
                context,
                ready,
                timed_out,
                free,
                timeout,
                keys,
                count,
                data,
                also_when_deleted,
            ),
            None => api!(RedisModule_BlockClientOnKeys)(
                context, ready, timed_out, free, timeout, keys, count, data,
            ),
        };
        api!(RedisModule_SetDisconnectCallback)(handle, Some(on_disconnect));
        blocked.handle.set(handle);
    }
    Box::new(Rc::downgrade(&blocked))
}

unsafe extern "C" fn on_ready(
    raw: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    let is_answered = catch_panic(|| {
        // SAFETY: the context is this callback's, and its ready key lives as long as it does.
        let (blocked, key) = unsafe {
            (
                Blocked::of(raw),
                bytes_of(api!(RedisModule_GetBlockedClientReadyKey)(raw)),
            )
        };
        let Some(blocked) = blocked.filter(|it| it.is_waiting() && it.read.takes_turn(key)) else {
            return Ok(false);
        };
        // SAFETY: the context has the blocked client.
        let context = unsafe { Context::new(raw) };
        // SAFETY: that client has no reply yet.
        let caller = unsafe { CommandContext::new(&context, None) };
        let answer = catch_panic(|| {
            fault::site("ready");
            blocked.read.key_is_ready(&context, &caller, key)
        });
        match &answer {
            Ok(Answer::Later | Answer::Given) => {}
            Ok(Answer::Now(value)) => caller.reply(Ok(value)),
            Err(error) => caller.reply(Err(error)),
        }
        let is_answered = !matches!(answer, Ok(Answer::Later));
        if is_answered {
            blocked.leave(State::Over);
            if let Some(module) = context.module() {
                blocked.answered.set(Some(context.client_id()));
                module.filter.answered_readers.add(context.client_id());
            }
        }
        if context
            .module()
            .is_some_and(|module| module.group_states.take_has_earlier_turn())
        {
            // This sets the timer.
            let _ = entry::with_runtime(&context, |_| Ok(()));
        }
        Ok(is_answered)
    });
    if is_answered == Ok(true) { OK } else { ERR }
}

unsafe extern "C" fn on_timeout(
    context: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    let _ = catch_panic(|| {
        // SAFETY: the context is this callback's.
        let Some(blocked) = (unsafe { Blocked::of(context) }) else {
            return Ok(());
        };
        let answer = match blocked.leave(State::Over) {
            State::Waiting => Ok(blocked.read.empty_answer()),
            State::Answering(answer) => answer,
            State::Over => return Ok(()),
        };
        // SAFETY: the context is this callback's, and the client had no reply yet.
        unsafe { reply::send(context, answer.as_ref()) };
        Ok(())
    });
    OK
}

/// The server also calls this when it releases the client with an error of its own.
unsafe extern "C" fn on_disconnect(context: *mut RedisModuleCtx, _: *mut RedisModuleBlockedClient) {
    // SAFETY: the context is this callback's.
    if let Some(blocked) = unsafe { Blocked::of(context) } {
        let _ = catch_panic(|| Ok(blocked.leave(State::Over)));
    }
}

unsafe extern "C" fn on_free(_: *mut RedisModuleCtx, data: *mut c_void) {
    // SAFETY: this is the reference from `block`, and the server calls this once for it.
    let blocked = unsafe { Rc::from_raw(data.cast::<Blocked>()) };
    // SAFETY: this is an entry point.
    let lock = unsafe { ServerLock::assume() };
    let _ = catch_panic(move || {
        if let Some((module, client_id)) = lock.module().zip(blocked.answered.get()) {
            module.filter.answered_readers.remove(client_id);
        }
        Ok(blocked.leave(State::Over))
    });
}
