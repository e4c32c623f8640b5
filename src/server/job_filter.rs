//! Keeps read-only scripts from steering jobs.
//!
//! The server refuses a command in a read-only script only if it is flagged as writing, and then
//! also holds it back during `CLIENT PAUSE`, when an operator may need it. So inside a script each
//! such command is swapped for a variant that has the flag. A user who has the right to the
//! command but not to its variant is left alone, as that user's other scripts would stop working.

use super::acl;
use super::context::Context;
use super::filtered::{FilterHost, Filtered};
use super::module::{self, ServerLock};
use crate::base::panics::catch_panic;
use crate::catalog::Words;
use crate::commands::script_variant;
use crate::guard::{FilterContext, Sender};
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
            && let Some(module) = lock.module()
        {
            let mut swapped = command.words();
            swapped[1] = variant.as_bytes();
            if should_swap(&command.host(module), &swapped) {
                command.replace(1, variant);
            }
        }
        Ok(())
    });
}

fn should_swap(host: &FilterHost, swapped: &[&[u8]]) -> bool {
    host.is_in_script()
        && !matches!(host.sender(), Sender::User(user) if host.user_may_run(&user, swapped) == Some(false))
}
