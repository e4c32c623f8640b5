//! The only code that talks to the server, and the only `unsafe` code.
//!
//! It goes through the crate's `raw` function pointers, because the wrappers above them are not
//! binary-safe, catch no panic, and call functions that Redis 6.2 lacks. What a server can do is
//! told by which pointers it filled in, never by its version. Only `faults.rs` looks at that.
//!
//! The server calls in only while it holds its global lock, which is what makes the state here
//! safe to share without a lock of its own.
//!
//! The entry points are in `lifecycle.rs`, `dispatch.rs`, `filter.rs` and `events.rs`, and in the callbacks
//! of blocked clients. Each catches panics. Those that need the logic wrap the server in a `Context`, and
//! borrow the runtime through `entry.rs`.

#![allow(unsafe_code)]

/// A function that every supported server has. Use inside `unsafe`.
macro_rules! api {
    ($name:ident) => {
        optional_api!($name).expect(concat!(stringify!($name), " is in every supported server"))
    };
}

/// Like `api!`, without its check, for the filter's path through every command. Only for
/// functions that every server with the filter has. Use inside `unsafe`.
macro_rules! unchecked_api {
    ($name:ident) => {
        optional_api!($name).unwrap_unchecked()
    };
}

/// A function that only some servers have. Use inside `unsafe`.
macro_rules! optional_api {
    ($name:ident) => {
        (&raw const redis_module::raw::$name).read()
    };
}

mod acl;
mod allocator;
mod blocked_read;
mod blocking;
mod call;
mod caller;
mod clock;
mod config;
mod connection;
mod context;
mod description;
mod disconnects;
mod dispatch;
mod entry;
mod events;
mod faults;
mod filter;
mod filter_api;
mod filtered;
mod host;
mod info;
mod iterator;
mod keys;
mod lifecycle;
mod module;
mod native_keys;
mod quiet;
mod registration;
mod reply;
mod scan;
mod string;
mod timer;
mod torn_aof;
mod valkey;

const OK: std::ffi::c_int = 0;
const ERR: std::ffi::c_int = 1;
