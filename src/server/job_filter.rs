//! Keeps read-only scripts from steering jobs.
//!
//! The server refuses a command in a read-only script only if it is flagged as writing, and then
//! also holds it back during `CLIENT PAUSE`, when an operator may need it. So inside a script each
//! such command is swapped for a twin that has the flag.

use super::context::Context;
use super::filtered::Filtered;
use super::{acl, module};
use crate::base::panics::shielded;
use crate::catalog::Words;
use crate::commands::twin_for_scripts;
use redis_module::raw::RedisModuleCommandFilterCtx;

/// To be called while there are jobs. Read-only scripts came with ACL checks, in 7.0.
pub fn start(context: &Context, module: &module::Module) {
    if acl::is_supported() {
        module.job_filter.start(context, on_filter);
    }
}

unsafe extern "C" fn on_filter(filter: *mut RedisModuleCommandFilterCtx) {
    let _ = shielded(|| {
        // SAFETY: the filter context is valid during this call.
        let mut command = unsafe { Filtered::new(filter) };
        if command.is(0, "stream.job")
            && let Some(twin) = twin_for_scripts(command.word(1))
            && module::get().is_some_and(|module| command.surroundings(module).is_in_script())
        {
            command.replace(1, twin);
        }
        Ok(())
    });
}
