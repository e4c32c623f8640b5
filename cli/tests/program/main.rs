//! The `safestream` program against real servers.

mod apply;
mod changes;
mod connecting;
mod dlq;
mod schedule;
mod status;
mod support;
mod top;
