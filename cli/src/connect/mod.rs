//! From the command line's options to connections: one server, a Sentinel's primaries, or a whole cluster.

mod cluster;
mod dialer;
mod node;
mod options;
mod problem;
mod release;
mod reply;
mod request;
mod site;
mod watch;

pub use cluster::slot_of;
pub use dialer::{Address, Dialer};
pub use node::{Node, Refused, dotted};
pub use options::Options;
pub use problem::{IS_A_REPLICA, Problem};
pub use release::Release;
pub use reply::{Record, Reply};
pub use request::Request;
pub use site::Site;
pub use watch::{Sampler, Watch, lock};
