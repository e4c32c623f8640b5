//! The other native commands that free or walk a whole stream, each without the guard and with it.

use std::thread::sleep;
use std::time::Duration;

use testkit::{Client, call, cmd};

use super::Family::{List, LongRead, Overwrite};
use super::Operation;
use super::delete::UNLINK_TRAP;
use crate::data::{GROUP, KEY};

/// The line that opens each row of `XPENDING`, and the line that each entry has once.
const PENDING_ROW: &str = "*4";
const FIELD: &str = "body";

macro_rules! pairs {
    ($family:ident, $prepare:expr; $($name:literal => $run:expr;)*) => {
        [$({
            let native = Operation { prepare: $prepare, ..Operation::peer($family, $name, $run) };
            [Operation { ..native }, native.guarded(concat!("guarded ", $name))]
        }),*]
    };
}

pub static FREEING: [[Operation; 2]; 7] = pairs!(Overwrite, |client, size| {
        call!(client, "SADD", "set", "member");
        (UNLINK_TRAP.prepare)(client, size)
    };
    "SET" => |client, _| drop(call!(client, "SET", KEY, "x"));
    "RENAME" => |client, _| drop(call!(client, "RENAME", "set", KEY));
    "RESTORE REPLACE" => |client, _| {
        let payload = client.run("DUMP set");
        call!(client, "RESTORE", KEY, 0, payload, "REPLACE");
    };
    "SUNIONSTORE" => |client, _| drop(call!(client, "SUNIONSTORE", KEY, "set"));
    "EXPIRE 0" => |client, _| drop(call!(client, "EXPIRE", KEY, 0));
    "TTL running out" => |client, _| {
        call!(client, "PEXPIRE", KEY, 100);
        while call!(client, "EXISTS", KEY) == 1 {
            sleep(Duration::from_millis(1));
        }
    };
    "FLUSHDB in MULTI" => |client, _| drop(client.pipeline(["MULTI", "FLUSHDB SYNC", "EXEC"]));
);

pub static LISTING: [[Operation; 2]; 1] = pairs!(List, |_, size| size;
    "XPENDING - +" => |client, size| assert_eq!(client.count_lines(cmd!("XPENDING", KEY, GROUP, "-", "+", 99_999_999), PENDING_ROW) as u64, size);
);

pub static READING: [[Operation; 2]; 4] = pairs!(LongRead, |client, size| {
        call!(client, "XGROUP", "CREATE", KEY, "audit", 0);
        size
    };
    "XRANGE - +" => |client, size| assert_eq!(client.count_lines(cmd!("XRANGE", KEY, "-", "+"), FIELD) as u64, size);
    "XREVRANGE - +" => |client, _| assert!(call!(client, "XREVRANGE", KEY, "-", "+").items().is_empty());
    "XAUTOCLAIM, a huge COUNT" => |client, size| {
        let claim = cmd!("XAUTOCLAIM", KEY, GROUP, "rescuer", 0, 0, "COUNT", size);
        assert_eq!(client.count_lines(claim, FIELD) as u64, size);
    };
    "XREADGROUP, no COUNT" => read_backlog;
);

fn read_backlog(client: &mut Client, size: u64) {
    let read = || {
        cmd!(
            "XREADGROUP",
            "GROUP",
            "audit",
            "worker",
            "STREAMS",
            KEY,
            ">"
        )
    };
    while client.count_lines(read(), FIELD) > 0 {}
    assert_eq!(client.pending(KEY, "audit"), size as i64);
}
