//! Blocked clients. Each is unblocked exactly once, also after it has gone.

use super::context::Context;
use super::module::{GoneClients, ServerLock};
use super::{OK, reply};
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::panics::{catch_panic, fault};
use crate::base::value::Value;
use crate::host::{Passing, Waiter};
use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};
use std::ffi::{CStr, c_int, c_void};
use std::vec::IntoIter;

/// `None` where the answer has been written in parts.
type Outcome = Option<Result<Value>>;

/// Proof that the server allows this client to be blocked now.
pub struct MayBlock<'a>(&'a Context);

impl<'a> MayBlock<'a> {
    /// # Safety
    /// `context` is that of a command which may block, and has not been answered.
    pub unsafe fn assume(context: &'a Context) -> Self {
        Self(context)
    }

    pub fn context(self) -> &'a Context {
        self.0
    }
}

struct BlockedClient {
    handle: *mut RedisModuleBlockedClient,
    gone: GoneClients,
    outcome: Outcome,
}

pub fn block(permission: MayBlock) -> Result<Box<dyn Waiter>> {
    let context = permission.context();
    let Some(module) = context.module() else {
        refuse!("safestream is not loaded yet")
    };
    // SAFETY: `MayBlock` vouches for the context. No timeout is set; the timeout callback is what
    // makes `CLIENT UNBLOCK` work.
    let handle = unsafe {
        let handle = api!(RedisModule_BlockClient)(
            context.raw(),
            Some(on_answer),
            Some(on_unblock),
            Some(free_outcome),
            0,
        );
        api!(RedisModule_SetDisconnectCallback)(handle, Some(on_disconnect));
        handle
    };
    Ok(Box::new(BlockedClient {
        handle,
        gone: module.gone_clients.clone(),
        outcome: Some(Err(Error::new(
            "safestream could not finish this command; see the server log",
        ))),
    }))
}

impl BlockedClient {
    /// What `write` replies is kept by the server, and reaches the client when it is unblocked.
    fn with_buffer(&self, write: impl FnOnce(*mut RedisModuleCtx)) {
        // SAFETY: the handle is valid until it is dropped, also after its client has gone.
        let buffer = unsafe { api!(RedisModule_GetThreadSafeContext)(self.handle) };
        write(buffer);
        // SAFETY: the context is ours.
        unsafe { api!(RedisModule_FreeThreadSafeContext)(buffer) };
    }
}

impl Waiter for BlockedClient {
    fn is_gone(&self) -> bool {
        self.gone.borrow().contains(&self.handle)
    }

    fn answer(mut self: Box<Self>, answer: Result<Value>) {
        self.outcome = Some(answer);
    }

    fn begin_array(&mut self, length: usize) -> bool {
        // Redis 6.2 would write the parts in RESP2, whatever the client speaks.
        if !reply::knows_resp3() {
            return false;
        }
        self.outcome = None;
        // SAFETY: the context may be replied to.
        self.with_buffer(|buffer| unsafe { reply::begin_array(buffer, length) });
        true
    }

    fn pass_on(mut self: Box<Self>, command: &CStr, args: &[&[u8]], passing: Passing) {
        let mut passed = Ok(());
        // SAFETY: this context has a client, with the blocked one's database and protocol. It may be
        // replied to, and the tick holds the server's lock.
        self.with_buffer(|buffer| unsafe {
            let context = Context::new(buffer);
            if passing.is_write {
                context.observe_own(command, args);
            }
            passed = context.call_and_reply(command, args, passing);
        });
        self.outcome = passed.err().map(Err);
    }

    fn write_items(&mut self, items: &mut IntoIter<Value>, must_stop: &dyn Fn() -> bool) -> bool {
        self.with_buffer(|buffer| {
            for item in items.by_ref() {
                // SAFETY: the context may be replied to, and the array has room for this item.
                unsafe { reply::send(buffer, Ok(&item)) };
                if must_stop() {
                    break;
                }
            }
        });
        items.len() == 0
    }
}

impl Drop for BlockedClient {
    fn drop(&mut self) {
        let outcome = self.outcome.take();
        self.gone.borrow_mut().remove(&self.handle);
        // SAFETY: the handle stays valid until this call, its only one. The callback is cleared
        // because the address may serve another client later. `free_outcome` takes the box back.
        unsafe {
            api!(RedisModule_SetDisconnectCallback)(self.handle, None);
            api!(RedisModule_UnblockClient)(self.handle, Box::into_raw(Box::new(outcome)).cast());
        }
    }
}

fn mark_gone(lock: &ServerLock, handle: *mut RedisModuleBlockedClient) {
    if let Some(module) = lock.module() {
        module.gone_clients.borrow_mut().insert(handle);
    }
}

unsafe extern "C" fn on_answer(
    context: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    let _ = catch_panic(|| {
        // SAFETY: the context is this callback's, and its private data is the boxed outcome.
        unsafe {
            if let Some(Some(outcome)) = api!(RedisModule_GetBlockedClientPrivateData)(context)
                .cast::<Outcome>()
                .as_ref()
            {
                reply::send(context, outcome.as_ref());
            }
        }
        Ok(())
    });
    OK
}

unsafe extern "C" fn on_unblock(
    context: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    let _ = catch_panic(|| {
        let error = Code::Unblocked
            .with("client unblocked via CLIENT UNBLOCK; a job that it started goes on");
        // SAFETY: the context is this callback's.
        unsafe {
            reply::send(context, Err(&error));
            mark_gone(
                &ServerLock::assume(),
                api!(RedisModule_GetBlockedClientHandle)(context),
            );
        }
        Ok(())
    });
    OK
}

unsafe extern "C" fn on_disconnect(_: *mut RedisModuleCtx, handle: *mut RedisModuleBlockedClient) {
    let _ = catch_panic(|| {
        // SAFETY: this is an entry point.
        mark_gone(&unsafe { ServerLock::assume() }, handle);
        fault::site("disconnect");
        Ok(())
    });
}

unsafe extern "C" fn free_outcome(_: *mut RedisModuleCtx, outcome: *mut c_void) {
    // SAFETY: this is the box from `drop`, and the server calls this once for it.
    drop(unsafe { Box::from_raw(outcome.cast::<Outcome>()) });
}
