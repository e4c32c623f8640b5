//! Server events, the timer's callback and keyspace events.

use super::context::Context;
use super::module::{Module, ServerLock, TimerState};
use super::string::bytes_of;
use super::valkey::is_valkey;
use super::{OK, entry, keys};
use crate::base::error::{Result, refuse};
use crate::base::panics::{catch_panic, fault};
use crate::catalog::Event;
use crate::filter::SenderDb;
use crate::host::{Db, Keyspace};
use crate::work::Swap;
use redis_module::raw::{
    self, RedisModuleCtx, RedisModuleEvent, RedisModuleFlushInfo, RedisModuleString,
    RedisModuleSwapDbInfo,
};
use std::ffi::{CStr, c_char, c_int, c_void};

const KEYSPACE_EVENTS: c_int = raw::REDISMODULE_NOTIFY_GENERIC
    | raw::REDISMODULE_NOTIFY_STREAM
    | raw::REDISMODULE_NOTIFY_EXPIRED
    | raw::REDISMODULE_NOTIFY_EVICTED;

pub fn subscribe_to_server(context: &Context) -> Result<()> {
    for id in [
        raw::REDISMODULE_EVENT_CRON_LOOP,
        raw::REDISMODULE_EVENT_LOADING,
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
        raw::REDISMODULE_EVENT_FLUSHDB,
        raw::REDISMODULE_EVENT_SWAPDB,
    ] {
        let event = RedisModuleEvent { id, dataver: 1 };
        // SAFETY: the context is valid, and the callback reads version 1 data only.
        if unsafe {
            api!(RedisModule_SubscribeToServerEvent)(context.raw(), event, Some(on_server_event))
        } != OK
        {
            refuse!("the server has no event {id}");
        }
    }
    Ok(())
}

pub fn subscribe_to_keyspace(context: &Context) {
    if let Some(module) = context
        .module()
        .filter(|module| !module.subscribed.replace(true))
    {
        if is_valkey() {
            module.filter.sender_db.start();
        }
        // SAFETY: the context is valid; unloading ends the subscription.
        unsafe {
            api!(RedisModule_SubscribeToKeyspaceEvents)(
                context.raw(),
                KEYSPACE_EVENTS,
                Some(on_keyspace_event),
            )
        };
    }
}

/// Only the newest servers can end a subscription.
fn unsubscribe_if_unneeded(context: &Context, module: &Module) {
    if module.subscribed.get() && module.watchlist.is_empty() {
        // SAFETY: the context is valid, and no keyspace event is being delivered during the cron.
        let ended = unsafe {
            optional_api!(RedisModule_UnsubscribeFromKeyspaceEvents)
                .map(|end| end(context.raw(), KEYSPACE_EVENTS, Some(on_keyspace_event)))
        };
        module.subscribed.set(ended != Some(OK));
    }
}

/// # Safety
/// `data` is what the server passed with this event.
unsafe fn translate(module: &Module, id: u64, subevent: u64, data: *mut c_void) -> Option<Event> {
    Some(match (id, subevent) {
        (
            raw::REDISMODULE_EVENT_LOADING,
            raw::REDISMODULE_SUBEVENT_LOADING_ENDED | raw::REDISMODULE_SUBEVENT_LOADING_FAILED,
        ) => Event::Loaded,
        (raw::REDISMODULE_EVENT_LOADING, _) => Event::LoadingStarted,
        (
            raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
            raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_MASTER,
        ) => Event::Promoted,
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => Event::Demoted,
        (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_START) => {
            // SAFETY: the caller's promise.
            let db =
                Db::try_from(unsafe { data.cast::<RedisModuleFlushInfo>().as_ref() }?.dbnum).ok();
            module.watchlist.flushed(db);
            Event::Flushed(db)
        }
        (raw::REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: the caller's promise.
            let swap = unsafe { data.cast::<RedisModuleSwapDbInfo>().as_ref() }?;
            let swap = Swap(swap.dbnum_first as Db, swap.dbnum_second as Db);
            module.watchlist.swapped(swap);
            Event::Swapped(swap)
        }
        _ => return None,
    })
}

unsafe extern "C" fn on_server_event(
    context: *mut RedisModuleCtx,
    event: RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    let _ = catch_panic(|| {
        // SAFETY: an event's context has a client.
        let context = unsafe { Context::new(context) };
        let Some(module) = context.module() else {
            return Ok(());
        };
        if event.id == raw::REDISMODULE_EVENT_CRON_LOOP {
            return on_cron(&context, module);
        }
        if event.id == raw::REDISMODULE_EVENT_LOADING {
            module.torn_aof.on_loading(&context, subevent);
        }
        // SAFETY: `data` came with this event.
        let translated = unsafe { translate(module, event.id, subevent, data) };
        module.events.borrow_mut().extend(translated);
        entry::with_runtime(&context, |_| Ok(()))
    });
}

/// Light periodic work runs from here, without a timer: a live one blocks `MODULE UNLOAD`.
fn on_cron(context: &Context, module: &Module) -> Result<()> {
    // Before the tick, so that the fork falls inside none of its transactions.
    module.torn_aof.mend(context);
    entry::with_runtime(context, |runtime| {
        fault::site("cron");
        runtime.on_cron(context);
        // With no filter, nothing tells of a new user.
        if !module.filter.watches_commands() {
            runtime.guard.users.read_again_now_and_then(context);
        }
        if module.timer.get() == TimerState::Idle {
            runtime.tick(context);
        }
        unsubscribe_if_unneeded(context, module);
        Ok(())
    })
}

pub unsafe extern "C" fn on_timer(context: *mut RedisModuleCtx, _: *mut c_void) {
    // SAFETY: a timer's context has a client.
    let context = unsafe { Context::new(context) };
    let Some(module) = context.module() else {
        return;
    };
    module.timer.set(TimerState::Firing);
    let _ = entry::with_runtime(&context, |runtime| {
        fault::site("timer");
        runtime.tick(&context);
        Ok(())
    });
    if module.timer.get() == TimerState::Firing {
        module.timer.set(TimerState::Idle);
    }
}

/// Makes `context` name the event's database now, and the client's own once it is dropped.
fn repair_database(context: &mut Context, sender_db: &SenderDb, event: &[u8], key: &[u8]) {
    match event {
        b"move_from" => sender_db.set(Some(context.db())),
        b"move_to" | b"copy_to" => {
            // Inside `EXEC` the server names the transaction's database, not the event's.
            let named = context.db();
            context.select(keys::db_of(context, key).unwrap_or(named));
            let home = sender_db.take(context.client_id(), key, context.in_exec());
            context.leave_in(home.unwrap_or(named));
        }
        _ => {}
    }
}

unsafe extern "C" fn on_keyspace_event(
    context: *mut RedisModuleCtx,
    _: c_int,
    event: *const c_char,
    key: *mut RedisModuleString,
) -> c_int {
    let _ = catch_panic(|| {
        // SAFETY: this is an entry point.
        let lock = unsafe { ServerLock::assume() };
        let Some(module) = lock
            .module()
            .filter(|module| !module.watchlist.is_empty() || module.filter.sender_db.is_needed())
        else {
            return Ok(());
        };
        // SAFETY: the context has a client, and both strings are valid during this call.
        let (mut context, event, key) =
            unsafe { (Context::new(context), CStr::from_ptr(event), bytes_of(key)) };
        if module.filter.sender_db.is_needed() {
            repair_database(
                &mut context,
                &module.filter.sender_db,
                event.to_bytes(),
                key,
            );
        }
        fault::site("keyspace");
        if module.watchlist.notice(&context, event.to_bytes(), key) {
            // This sets the timer, so that even a paused job whose target has gone ends at once.
            return entry::with_runtime(&context, |_| Ok(()));
        }
        Ok(())
    });
    OK
}
