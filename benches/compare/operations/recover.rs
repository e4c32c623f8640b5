//! Ways to dead-letter, redrive and claim.

use testkit::{Command, call, cmd};

use super::Family::{Reclaim, Redrive, Sweep};
use super::{Operation, job};
use crate::data::{DLQ, GROUP, IDLE_MS, KEY, MAX_DELIVERIES};
use crate::peers::{self, until_cursor_returns};

pub const RESCUER: &str = "rescuer";
pub const CLAIM_COUNT: u64 = 100;

pub const SWEEP: Operation =
    Operation::ours(Sweep, "STREAM.DLQ SWEEP", |client, _| job(client, sweep()));
pub const LUA_SWEEP: Operation =
    Operation::peer(Sweep, "Lua loop", |client, _| peers::lua::sweep(client));
pub const CLIENT_SWEEP: Operation = Operation::peer(Sweep, "client loop", |client, _| {
    peers::client::sweep(client)
});

pub const REDRIVE: Operation = Operation::ours(Redrive, "STREAM.DLQ REDRIVE", |client, _| {
    job(client, redrive())
});
pub const LUA_REDRIVE: Operation =
    Operation::peer(Redrive, "Lua loop", |client, _| peers::lua::redrive(client));
pub const CLIENT_REDRIVE: Operation = Operation::peer(Redrive, "client loop", |client, _| {
    peers::client::redrive(client)
});

pub const RECLAIM: Operation = Operation::ours(Reclaim, "STREAM.RECLAIM loop", |client, _| {
    until_cursor_returns(|cursor| {
        call!(
            client,
            "STREAM.RECLAIM",
            KEY,
            GROUP,
            RESCUER,
            IDLE_MS,
            "CURSOR",
            cursor,
            "COUNT",
            CLAIM_COUNT
        )["cursor"]
            .id()
    });
});
pub const XCLAIM: Operation =
    Operation::peer(Reclaim, "client XPENDING+XCLAIM loop", |client, _| {
        peers::client::claim(client)
    });
pub const XAUTOCLAIM: Operation = Operation::peer(Reclaim, "XAUTOCLAIM loop", |client, _| {
    until_cursor_returns(|cursor| {
        call!(
            client,
            "XAUTOCLAIM",
            KEY,
            GROUP,
            RESCUER,
            IDLE_MS,
            cursor,
            "COUNT",
            CLAIM_COUNT
        )[0]
        .id()
    });
});

pub fn sweep() -> Command {
    cmd!(
        "STREAM.DLQ",
        "SWEEP",
        KEY,
        DLQ,
        GROUP,
        "MAXDELIVERIES",
        MAX_DELIVERIES,
        "IDLE",
        IDLE_MS
    )
}

pub fn redrive() -> Command {
    cmd!("STREAM.DLQ", "REDRIVE", DLQ, KEY, GROUP, "ALL")
}
