//! Which releases have each [`ServerFault`]. Nothing else in the module looks at a version number.

use crate::host::ServerFault;

pub fn is_present(fault: ServerFault) -> bool {
    let fixed_in = match fault {
        ServerFault::WaitMissesBlockedWrites => [0, 7, 0, 12],
        ServerFault::UnlinkNeedsAGroup => [0, 6, 2, 4],
        ServerFault::BrokenTransactions => [0, 6, 2, 2],
    };
    // SAFETY: takes no arguments.
    let version = unsafe { api!(RedisModule_GetServerVersion)() };
    version.to_be_bytes() < fixed_in
}
