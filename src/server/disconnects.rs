//! Tells the group states of the connections that close.

use super::context::Context;
use super::module::{Module, ServerLock};
use super::timer;
use crate::base::panics::catch_panic;
use redis_module::raw::{self, RedisModuleClientInfo, RedisModuleCtx, RedisModuleEvent};
use std::ffi::c_void;

/// This slows the opening and closing of every connection a little, so it waits until a rule needs it.
pub fn subscribe(context: &Context, module: &Module) {
    if !module.follows_connections.replace(true) {
        let event = RedisModuleEvent {
            id: raw::REDISMODULE_EVENT_CLIENT_CHANGE,
            dataver: 1,
        };
        // SAFETY: the context is valid, the callback reads version 1 data only, and unloading ends the subscription.
        unsafe {
            api!(RedisModule_SubscribeToServerEvent)(
                context.raw(),
                event,
                Some(on_connection_event),
            )
        };
    }
}

unsafe extern "C" fn on_connection_event(
    _: *mut RedisModuleCtx,
    _: RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    let _ = catch_panic(|| {
        // SAFETY: this is an entry point, and the event's data describes a client.
        let (lock, client) = unsafe {
            (
                ServerLock::assume(),
                data.cast::<RedisModuleClientInfo>().as_ref(),
            )
        };
        if let Some((module, client)) = lock.module().zip(client)
            && subevent == raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED
        {
            module.group_states.note_closed(client.id);
            if module.group_states.take_has_earlier_turn() {
                // SAFETY: the detached context has a client and lives as long as the module. The event's
                // own has the client that is being freed.
                timer::fire_soon(&unsafe { Context::new(module.detached) }, module);
            }
        }
        Ok(())
    });
}
