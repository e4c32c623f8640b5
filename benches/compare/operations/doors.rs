//! The other native commands that free a whole stream, each without the guard and with it.

use std::thread::sleep;
use std::time::Duration;

use testkit::call;

use super::Family::Overwrite;
use super::Operation;
use super::delete::UNLINK_TRAP;
use crate::data::KEY;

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
        client.run("CONFIG SET lazyfree-lazy-expire yes");
        call!(client, "PEXPIRE", KEY, 100);
        while call!(client, "EXISTS", KEY) == 1 {
            sleep(Duration::from_millis(1));
        }
    };
    "FLUSHDB in MULTI" => |client, _| drop(client.pipeline(["MULTI", "FLUSHDB SYNC", "EXEC"]));
);
