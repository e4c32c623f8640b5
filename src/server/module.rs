//! The loaded module's state, and the frame that entry points run in.

use super::context::Context;
use super::filtered::Registration;
use super::job_filter;
use super::timer::Timer;
use super::valkey::SenderDb;
use crate::base::error::{Error, Result};
use crate::base::panics::shielded;
use crate::catalog::Catalog;
use crate::guard::Guard;
use crate::host::Host;
use crate::runtime::{Event, Runtime};
use crate::work::Watchlist;
use foldhash::HashSet;
use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx};
use std::cell::{Cell, RefCell};
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// Not a thread-local: one with a destructor would keep the library mapped after
/// `MODULE UNLOAD`, and an upgrade would then load the old code again.
static MODULE: AtomicPtr<Module> = AtomicPtr::new(null_mut());

/// Inner calls fire events into the module's own handlers, so what those handlers need is kept
/// outside `runtime`, which is borrowed meanwhile.
pub struct Module {
    pub runtime: RefCell<Runtime>,
    pub watchlist: Rc<Watchlist>,
    pub guard: Rc<Guard>,
    pub catalog: Rc<Catalog>,
    pub guard_filter: Registration,
    pub job_filter: Registration,
    pub events: RefCell<Vec<Event>>,
    pub gone_clients: RefCell<HashSet<*mut RedisModuleBlockedClient>>,
    pub timer: Timer,
    pub subscribed: Cell<bool>,
    pub sender_db: SenderDb,
    /// For the callbacks that are given no context.
    pub detached: *mut RedisModuleCtx,
}

pub fn install(context: &Context) -> &'static Module {
    let (watchlist, catalog) = (Rc::new(Watchlist::default()), Rc::new(Catalog::default()));
    let guard = Rc::new(Guard::new(context, catalog.clone()));
    let module = Box::leak(Box::new(Module {
        runtime: RefCell::new(Runtime::new(
            watchlist.clone(),
            guard.clone(),
            catalog.clone(),
        )),
        guard,
        catalog,
        guard_filter: Registration::default(),
        job_filter: Registration::default(),
        watchlist,
        events: RefCell::default(),
        gone_clients: RefCell::default(),
        timer: Timer::default(),
        subscribed: Cell::new(false),
        sender_db: SenderDb::default(),
        // SAFETY: the context is valid; `uninstall` frees the result.
        detached: unsafe { api!(RedisModule_GetDetachedThreadSafeContext)(context.raw()) },
    }));
    MODULE.store(module, Relaxed);
    module
}

/// # Safety
/// No reference from [`get`] or [`install`] is used afterwards.
pub unsafe fn uninstall() {
    let module = MODULE.swap(null_mut(), Relaxed);
    if !module.is_null() {
        // SAFETY: this is the box from `install`, and nothing refers to it any more.
        unsafe { api!(RedisModule_FreeThreadSafeContext)(Box::from_raw(module).detached) };
    }
}

/// The reference is good until the current entry point returns.
#[inline]
pub fn get() -> Option<&'static Module> {
    // SAFETY: the pointer is null or live: only unloading frees it, and no other entry point
    // runs then. The server's global lock keeps other threads out.
    unsafe { MODULE.load(Relaxed).as_ref() }
}

/// Runs `work` on the runtime with panics caught, then sets the timer for whatever is due.
pub fn with_runtime<T>(
    context: &Context,
    work: impl FnOnce(&mut Runtime) -> Result<T>,
) -> Result<T> {
    shielded(|| {
        let reentered =
            || Error::new("safestream cannot be called from an event that it caused itself");
        let module = get().ok_or_else(reentered)?;
        let mut runtime = module.runtime.try_borrow_mut().map_err(|_| reentered())?;
        let db = context.db();
        for event in module.events.take() {
            runtime.handle(context, event);
            context.select(db);
        }
        let outcome = shielded(|| work(&mut runtime));
        module.timer.set(context, runtime.wake());
        if runtime.jobs.active().next().is_some() {
            job_filter::start(context, module);
        }
        outcome
    })
}
