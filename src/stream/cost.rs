//! What native commands cost on this server.

use crate::host::Host;
pub use safestream_common::cost::*;

pub fn costs_on(host: &dyn Host) -> Costs {
    Costs::of_server(host.has_command(c"XACKDEL"))
}
