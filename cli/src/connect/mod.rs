//! From the command line's options to connections: one server, a Sentinel's primaries, or a whole cluster.

mod cluster;
mod dialer;
mod node;
mod options;
mod reply;
mod request;
mod site;

pub use dialer::{Address, Dialer};
pub use node::{Node, Problem};
pub use options::Options;
pub use reply::{Record, Reply};
pub use request::Request;
pub use site::Site;
