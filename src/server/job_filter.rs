//! Keeps read-only scripts from steering jobs.
//!
//! The server refuses a command in a read-only script only if it is flagged as writing, and then
//! also holds it back during `CLIENT PAUSE`, when an operator may need it. So inside a script each
//! such command is swapped for a variant that has the flag.

use super::context::Context;
use super::filtered::Filtered;
use super::module::{self, ServerLock};
use super::{acl, faults};
use crate::base::panics::catch_panic;
use crate::catalog::Words;
use crate::commands::{SCRIPT_STAND_IN, script_variant};
use crate::host::ServerFault;
use redis_module::raw::RedisModuleCommandFilterCtx;

/// To be called while there are jobs. Read-only scripts came with ACL checks, in 7.0.
pub fn start(context: &Context, module: &module::Module) {
    if acl::is_supported() {
        module.job_filter.start(context, on_filter);
    }
}

unsafe extern "C" fn on_filter(filter: *mut RedisModuleCommandFilterCtx) {
    let _ = catch_panic(|| {
        // SAFETY: this is an entry point, and the filter context is valid during it.
        let (lock, mut command) = unsafe { (ServerLock::assume(), Filtered::new(filter)) };
        if command.is(0, "stream.job")
            && let Some(variant) = script_variant(command.word(1))
            && lock
                .module()
                .is_some_and(|module| command.host(module).is_in_script())
        {
            if faults::is_present(ServerFault::UnloadCrashesOnManySubcommands) {
                command.replace(0, SCRIPT_STAND_IN.name);
            } else {
                command.replace(1, variant);
            }
        }
        Ok(())
    });
}
