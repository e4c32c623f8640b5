//! The loaded module's state, and how an entry point gets at it.

use super::blocked_read::AnsweredReaders;
use super::blocking::GoneClients;
use super::context::Context;
use super::filtered::Registration;
use super::load_filter::LoadFilter;
use super::sender_db::SenderDb;
use super::timer::Timer;
use super::{filter, job_filter};
use crate::base::error::{Error, Result};
use crate::base::panics::catch_panic;
use crate::catalog::{Directory, Event, ReadTimes, Sizes};
use crate::guard::Guard;
use crate::host::{Environment, Keyspace};
use crate::lease::GroupStates;
use crate::rules::DirtyStreams;
use crate::runtime::Runtime;
use crate::work::Watchlist;
use redis_module::raw::RedisModuleCtx;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// Not a thread-local: one with a destructor would keep the library mapped after
/// `MODULE UNLOAD`, and an upgrade would then load the old code again.
static MODULE: AtomicPtr<Module> = AtomicPtr::new(null_mut());
static LOG_CONTEXT: AtomicPtr<RedisModuleCtx> = AtomicPtr::new(null_mut());

/// Inner calls fire events into the module's own handlers, so what those handlers need is kept
/// outside `runtime`, which is borrowed meanwhile.
pub struct Module {
    pub runtime: RefCell<Runtime>,
    pub watchlist: Rc<Watchlist>,
    pub guard: Rc<Guard>,
    pub sizes: Rc<Sizes>,
    pub directory: Rc<Directory>,
    pub read_times: Rc<ReadTimes>,
    pub group_states: Rc<GroupStates>,
    pub dirty_streams: Rc<DirtyStreams>,
    pub guard_filter: Registration,
    pub lease_filter: Registration,
    pub job_filter: Registration,
    pub load_filter: LoadFilter,
    pub events: RefCell<Vec<Event>>,
    pub gone_clients: GoneClients,
    pub answered_readers: AnsweredReaders,
    pub timer: Timer,
    pub subscribed: Cell<bool>,
    pub sender_db: SenderDb,
    /// For the callbacks that are given no context.
    pub detached: *mut RedisModuleCtx,
}

pub fn install(context: &Context) -> &Module {
    let runtime = Runtime::new(context);
    let module = Box::leak(Box::new(Module {
        watchlist: runtime.watchlist.clone(),
        guard: runtime.guard.clone(),
        sizes: runtime.catalog.sizes.clone(),
        directory: runtime.catalog.directory.clone(),
        read_times: runtime.catalog.read_times.clone(),
        group_states: runtime.group_states.clone(),
        dirty_streams: runtime.group_states.dirty_streams.clone(),
        runtime: RefCell::new(runtime),
        lease_filter: Registration::default(),
        guard_filter: Registration::default(),
        job_filter: Registration::default(),
        load_filter: LoadFilter::default(),
        events: RefCell::default(),
        gone_clients: GoneClients::default(),
        answered_readers: AnsweredReaders::default(),
        timer: Timer::default(),
        subscribed: Cell::new(false),
        sender_db: SenderDb::default(),
        // SAFETY: the context is valid; `uninstall` frees the result.
        detached: unsafe { api!(RedisModule_GetDetachedThreadSafeContext)(context.raw()) },
    }));
    LOG_CONTEXT.store(module.detached, Relaxed);
    MODULE.store(module, Relaxed);
    module
}

/// # Safety
/// No reference to the module is used afterwards.
pub unsafe fn uninstall() {
    LOG_CONTEXT.store(null_mut(), Relaxed);
    let module = MODULE.swap(null_mut(), Relaxed);
    if !module.is_null() {
        // SAFETY: this is the box from `install`, and nothing refers to it any more.
        unsafe { api!(RedisModule_FreeThreadSafeContext)(Box::from_raw(module).detached) };
    }
}

/// Proof that this thread holds the server's global lock. It cannot go to another thread.
pub struct ServerLock(PhantomData<*const ()>);

impl ServerLock {
    /// # Safety
    /// The server has called into the module, and the result is dropped before that call returns.
    #[inline]
    pub unsafe fn assume() -> Self {
        Self(PhantomData)
    }

    /// `None` before the module is installed.
    #[inline]
    pub fn module(&self) -> Option<&Module> {
        // SAFETY: the pointer is null or live: only unloading frees it, and no other entry point
        // runs then. The lock keeps other threads out.
        unsafe { MODULE.load(Relaxed).as_ref() }
    }
}

/// For the panic hook, which may run on any thread. Null until the module is installed.
pub fn log_context() -> *mut RedisModuleCtx {
    LOG_CONTEXT.load(Relaxed)
}

/// Runs `work` on the runtime with panics caught, then sets the timer for whatever is due.
pub fn with_runtime<T>(
    context: &Context,
    work: impl FnOnce(&mut Runtime) -> Result<T>,
) -> Result<T> {
    catch_panic(|| {
        let reentered =
            || Error::new("safestream cannot be called from an event that it caused itself");
        let module = context.module().ok_or_else(reentered)?;
        let mut runtime = module.runtime.try_borrow_mut().map_err(|_| reentered())?;
        let db = context.db();
        for event in module.events.take() {
            runtime.handle(context, event);
            context.select(db);
        }
        if module.group_states.take_has_arriving_policy() {
            runtime.catalog.look_for_stored_keys(context);
        }
        let outcome = catch_panic(|| work(&mut runtime));
        module
            .group_states
            .set_knows_every_policy(runtime.catalog.has_every_stored_key());
        // SAFETY: no filter calls this function.
        unsafe { filter::follow_leases(context, module) };
        module.group_states.take_has_earlier_turn();
        module.timer.set(context, runtime.wake(context.now()));
        if runtime.jobs.active().next().is_some() {
            job_filter::start(context, module);
        }
        outcome
    })
}
