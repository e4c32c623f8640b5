//! From the command line's options to connections: one server, a Sentinel's primaries, or a whole cluster.

mod cluster;
mod dialer;
mod node;
mod options;
mod problem;
mod reply;
mod request;
mod site;

pub use dialer::{Address, Dialer};
pub use node::Node;
pub use options::Options;
pub use problem::{IS_A_REPLICA, Problem};
pub use reply::{Record, Reply};
pub use request::Request;
pub use site::Site;
