//! Real servers, fixtures and probes for the tests and benchmarks of safestream.
//!
//! Everything here panics on failure, with the command or the server's log in the message.
//!
//! ```no_run
//! use testkit::{Server, call, eventually, fixture};
//!
//! let server = Server::start();
//! let mut client = server.client();
//! fixture::incident(50_000).restore(&mut client, "orders");
//!
//! let job = client.run("STREAM.SAFEDEL orders");
//! eventually("the job ends", || call!(client, "STREAM.JOB", "INFO", job["id"])["state"] == "done");
//! assert!(client.fail("XINFO GROUPS orders").starts_with("ERR"));
//! ```
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `SAFESTREAM_SERVER` | The server binary | `redis-server` on `PATH` |
//! | `SAFESTREAM_MODULE` | The library to load | The one that cargo built beside the running binary |
//! | `SAFESTREAM_PYTHON` | A Python with redis-py | The one that `scripts/python` provides |

mod client;
pub mod fixture;
mod id;
mod info;
pub mod paths;
mod port;
mod probe;
pub mod redis_cli;
mod reply;
pub mod report;
pub mod scene;
mod server;
mod snapshot;
mod topology;
mod wait;

pub use client::{Arg, Client, Command};
pub use id::Id;
pub use info::{Cpu, Info};
pub use port::Port;
pub use probe::{Latencies, Probe, Sample};
pub use reply::Reply;
pub use server::{Server, ServerBuilder};
pub use snapshot::{GroupSnapshot, PendingSnapshot, Snapshot};
pub use topology::{Cluster, Sentinels};
pub use wait::{DEADLINE, eventually, eventually_some, eventually_within, now_ms, step_by_step};
