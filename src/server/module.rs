//! The loaded module's state, and how an entry point gets at it.

use super::filter_api::Registration;
use super::torn_aof::TornAof;
use crate::catalog::{Event, Sizes};
use crate::filter::Filter;
use crate::lease::GroupStates;
use crate::runtime::Runtime;
use crate::work::Watchlist;
use foldhash::HashSet;
use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleTimerID};
use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Not a thread-local: one with a destructor would keep the library mapped after
/// `MODULE UNLOAD`, and an upgrade would then load the old code again.
static MODULE: AtomicPtr<Module> = AtomicPtr::new(null_mut());
static LOG_CONTEXT: AtomicPtr<RedisModuleCtx> = AtomicPtr::new(null_mut());

/// The blocked clients that have disconnected, or that `CLIENT UNBLOCK` has released.
pub type GoneClients = Rc<RefCell<HashSet<*mut RedisModuleBlockedClient>>>;

pub type TimerCallback = unsafe extern "C" fn(*mut RedisModuleCtx, *mut c_void);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimerState {
    Idle,
    Armed(RedisModuleTimerID, Instant),
    Firing,
    /// A one-shot is queued, and will arm the timer. It cannot be taken back, so the module must not unload under it.
    Relaying,
}

/// Inner calls fire events into the module's own handlers, so what those handlers need is kept
/// outside `runtime`, which is borrowed meanwhile.
pub struct Module {
    pub runtime: RefCell<Runtime>,
    pub watchlist: Rc<Watchlist>,
    pub sizes: Rc<Sizes>,
    pub group_states: Rc<GroupStates>,
    pub filter: Filter,
    pub filter_registration: Registration,
    pub events: RefCell<Vec<Event>>,
    pub gone_clients: GoneClients,
    /// Native commands that have been found. The server renames them only as it starts.
    pub known_commands: RefCell<HashSet<CString>>,
    pub timer: Cell<TimerState>,
    pub on_timer: TimerCallback,
    pub subscribed: Cell<bool>,
    pub follows_connections: Cell<bool>,
    pub torn_aof: TornAof,
    /// For the callbacks that are given no context.
    pub detached: *mut RedisModuleCtx,
}

/// # Safety
/// `context` is valid, and the result is not used after [`uninstall`].
pub unsafe fn install(
    context: *mut RedisModuleCtx,
    runtime: Runtime,
    on_timer: TimerCallback,
) -> &'static Module {
    let module = Box::leak(Box::new(Module {
        watchlist: runtime.watchlist.clone(),
        sizes: runtime.catalog.sizes.clone(),
        group_states: runtime.group_states.clone(),
        filter: Filter::new(&runtime),
        runtime: RefCell::new(runtime),
        filter_registration: Registration::default(),
        events: RefCell::default(),
        gone_clients: GoneClients::default(),
        known_commands: RefCell::default(),
        timer: Cell::new(TimerState::Idle),
        on_timer,
        subscribed: Cell::new(false),
        follows_connections: Cell::new(false),
        torn_aof: TornAof::default(),
        // SAFETY: the context is valid; `uninstall` frees the result.
        detached: unsafe { api!(RedisModule_GetDetachedThreadSafeContext)(context) },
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
