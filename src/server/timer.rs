//! Sets the module's one timer. Its callback is in `events.rs`.

use super::OK;
use super::context::Context;
use super::module::{Module, ServerLock, TimerState};
use crate::base::panics::catch_panic;
use crate::host::Environment;
use crate::work::Wake;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

const MILLISECOND: Duration = Duration::from_millis(1);
/// The server's timers follow the wall clock. If a timer is this late, that clock was set back.
const OVERDUE: Duration = Duration::from_secs(1);

pub fn set(context: &Context, module: &Module, wake: Wake) {
    match (module.timer.get(), wake) {
        (TimerState::Relaying, _) => {}
        (_, Wake::Idle) => stop(context, module),
        (TimerState::Firing, Wake::Promptly) if relay(module) => {}
        (_, Wake::Promptly) => arm(context, module, Duration::ZERO),
        (_, Wake::After(wait)) => arm(context, module, wait.max(MILLISECOND)),
    }
}

/// Has a tick run after the commands that the server has read, and before it sends their replies.
pub fn fire_soon(context: &Context, module: &Module) {
    if matches!(module.timer.get(), TimerState::Idle | TimerState::Armed(..)) {
        arm(context, module, Duration::ZERO);
    }
}

/// A timer re-armed from its own callback sleeps a millisecond. Going through a one-shot
/// (from 7.0) gives clients one round of the event loop instead.
fn relay(module: &Module) -> bool {
    // SAFETY: the callback takes no data, and unloading is refused until it has run.
    let queued = unsafe {
        optional_api!(RedisModule_EventLoopAddOneShot).map(|add| add(Some(on_one_shot), null_mut()))
    };
    if queued == Some(OK) {
        module.timer.set(TimerState::Relaying);
    }
    queued == Some(OK)
}

fn arm(context: &Context, module: &Module, wait: Duration) {
    let now = context.now();
    if let TimerState::Armed(_, due) = module.timer.get()
        && due <= now + wait + wait.min(MILLISECOND)
        && now < due + OVERDUE
    {
        return;
    }
    stop(context, module);
    let (wait_ms, callback) = (wait.as_millis() as i64, Some(module.on_timer));
    // SAFETY: the context is valid, and unloading stops the timer.
    let id = unsafe { api!(RedisModule_CreateTimer)(context.raw(), wait_ms, callback, null_mut()) };
    module.timer.set(TimerState::Armed(id, now + wait));
}

pub fn stop(context: &Context, module: &Module) {
    if let TimerState::Armed(id, _) = module.timer.replace(TimerState::Idle) {
        // SAFETY: the timer is not the one firing, which the server would free twice.
        unsafe { api!(RedisModule_StopTimer)(context.raw(), id, null_mut()) };
    }
}

unsafe extern "C" fn on_one_shot(_: *mut c_void) {
    let _ = catch_panic(|| {
        // SAFETY: this is an entry point.
        let lock = unsafe { ServerLock::assume() };
        if let Some(module) = lock.module() {
            module.timer.set(TimerState::Idle);
            // SAFETY: the detached context has a client and lives as long as the module.
            arm(
                &unsafe { Context::new(module.detached) },
                module,
                Duration::ZERO,
            );
        }
        Ok(())
    });
}
