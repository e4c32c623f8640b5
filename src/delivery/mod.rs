//! Delivery: serving `XREADGROUP` for the groups that have a rule about deliveries or a pause, and
//! giving up on the entries that have had their attempts.
//!
//! A read goes to `serve/`, which takes its allowance from `room.rs` and due entries from `due.rs`. If there
//! is nothing, `readers.rs` blocks it. In ticks, `upkeep.rs` finds what has fallen due, wakes readers and
//! calls `giving_up.rs`. The other native commands that a rule concerns come in through `ruled.rs`.
//! The rules for outages are carried out by `outage.rs`, `departures.rs` and `admission.rs`,
//! and `ORDERBY` by `ordering.rs`, `ordered_claims.rs` and `serve/in_order.rs`.
//! What is remembered between all these is in the folder `lease`.

mod acknowledging;
mod admission;
mod backlog;
mod claims;
mod departures;
mod due;
mod fair_attempts;
mod giving_up;
mod look;
#[cfg(test)]
mod model;
mod ordered_claims;
mod ordering;
mod outage;
mod read;
mod readers;
mod room;
mod ruled;
mod ruled_stream;
mod serve;
mod trimming;
mod upkeep;
mod worker;

pub use backlog::Backlog;
pub use outage::publish_breaker;
pub use read::{Form, Read};
pub use readers::{Readers, serve_or_block};
pub use ruled::RuledCommands;
pub use upkeep::Deliveries;
pub use worker::{Nack, Outcome, extend};

/// Where the filter sends the reads that the module serves.
pub const READ_COMMAND: &str = "stream.guard.xreadgroup";
