//! The module's one timer.

use super::OK;
use super::context::Context;
use super::module::{self, ServerLock};
use crate::base::panics::{catch_panic, fault};
use crate::host::Environment;
use crate::work::Wake;
use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

const MILLISECOND: Duration = Duration::from_millis(1);
/// The server's timers follow the wall clock. If a timer is this late, that clock was set back.
const OVERDUE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Idle,
    Armed(RedisModuleTimerID, Instant),
    Firing,
    /// A one-shot is queued, and will arm the timer.
    Relaying,
}

#[derive(Default)]
pub struct Timer(Cell<State>);

impl Timer {
    pub fn is_idle(&self) -> bool {
        matches!(self.0.get(), State::Idle)
    }

    /// A queued one-shot cannot be taken back, so the module must not unload under it.
    pub fn is_relaying(&self) -> bool {
        matches!(self.0.get(), State::Relaying)
    }

    pub fn set(&self, context: &Context, wake: Wake) {
        match (self.0.get(), wake) {
            (State::Relaying, _) => {}
            (_, Wake::Idle) => self.stop(context),
            (State::Firing, Wake::Promptly) if self.relay() => {}
            (_, Wake::Promptly) => self.arm(context, Duration::ZERO),
            (_, Wake::After(wait)) => self.arm(context, wait.max(MILLISECOND)),
        }
    }

    /// Has a tick run after the commands that the server has read, and before it sends their replies.
    pub fn fire_soon(&self, context: &Context) {
        if matches!(self.0.get(), State::Idle | State::Armed(..)) {
            self.arm(context, Duration::ZERO);
        }
    }

    /// A timer re-armed from its own callback sleeps a millisecond. Going through a one-shot
    /// (from 7.0) gives clients one round of the event loop instead.
    fn relay(&self) -> bool {
        // SAFETY: the callback takes no data, and unloading is refused until it has run.
        let queued = unsafe {
            optional_api!(RedisModule_EventLoopAddOneShot)
                .map(|add| add(Some(on_one_shot), null_mut()))
        };
        if queued == Some(OK) {
            self.0.set(State::Relaying);
        }
        queued == Some(OK)
    }

    fn arm(&self, context: &Context, wait: Duration) {
        let now = context.now();
        if let State::Armed(_, due) = self.0.get()
            && due <= now + wait + wait.min(MILLISECOND)
            && now < due + OVERDUE
        {
            return;
        }
        self.stop(context);
        // SAFETY: the context is valid, and unloading stops the timer.
        let id = unsafe {
            api!(RedisModule_CreateTimer)(
                context.raw(),
                wait.as_millis() as i64,
                Some(on_timer),
                null_mut(),
            )
        };
        self.0.set(State::Armed(id, now + wait));
    }

    pub fn stop(&self, context: &Context) {
        if let State::Armed(id, _) = self.0.replace(State::Idle) {
            // SAFETY: the timer is not the one firing, which the server would free twice.
            unsafe { api!(RedisModule_StopTimer)(context.raw(), id, null_mut()) };
        }
    }
}

unsafe extern "C" fn on_timer(context: *mut RedisModuleCtx, _: *mut c_void) {
    // SAFETY: a timer's context has a client.
    let context = unsafe { Context::new(context) };
    let Some(module) = context.module() else {
        return;
    };
    module.timer.0.set(State::Firing);
    let _ = module::with_runtime(&context, |runtime| {
        fault::site("timer");
        runtime.tick(&context);
        Ok(())
    });
    if matches!(module.timer.0.get(), State::Firing) {
        module.timer.0.set(State::Idle);
    }
}

unsafe extern "C" fn on_one_shot(_: *mut c_void) {
    let _ = catch_panic(|| {
        // SAFETY: this is an entry point.
        let lock = unsafe { ServerLock::assume() };
        if let Some(module) = lock.module() {
            module.timer.0.set(State::Idle);
            // SAFETY: the detached context has a client and lives as long as the module.
            module
                .timer
                .arm(&unsafe { Context::new(module.detached) }, Duration::ZERO);
        }
        Ok(())
    });
}
