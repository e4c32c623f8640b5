//! The commands that the guard redirects native ones to. Each takes the native command's arguments,
//! and has its flags and ACL categories.

use super::guarded::run;
use super::{Access, Command};
use crate::base::grammar::{KeyUse, key, text};
use crate::guard::COPY_COMMAND;
use Access::{Grow, Read, Write};

pub fn all() -> impl Iterator<Item = &'static Command> {
    [&DEL, &UNLINK, &XGROUP, &XPENDING, &COPY]
        .into_iter()
        .chain(WITH_NATIVE_KEYS)
}

pub fn native_name(stand_in: &Command) -> &'static str {
    stand_in.name.trim_start_matches("stream.guard.")
}

/// For a stand-in whose grammar has no keys: the native command to ask the server about.
pub fn native_with_same_keys(command: &Command) -> Option<&'static str> {
    WITH_NATIVE_KEYS
        .iter()
        .any(|stand_in| stand_in.name == command.name)
        .then(|| native_name(command))
}

pub fn may_carry_password(command: &Command) -> bool {
    native_with_same_keys(command) == Some("migrate")
}

static DEL: Command = Command {
    name: "stream.guard.del",
    summary: "Internal: runs a DEL that the guard has caught.",
    complexity: "O(N) in the keys",
    access: Write,
    acl_categories: "keyspace slow",
    args: &[key("key", KeyUse::Remove).multiple()],
    run,
};

static UNLINK: Command = Command {
    name: "stream.guard.unlink",
    summary: "Internal: runs an UNLINK that the guard has caught.",
    acl_categories: "keyspace fast",
    ..DEL
};

static XGROUP: Command = Command {
    name: "stream.guard.xgroup",
    summary: "Internal: runs an XGROUP DESTROY or DELCONSUMER that the guard has caught.",
    complexity: "O(N) in the pending entries, in slices",
    acl_categories: "stream slow",
    args: &[
        text("subcommand"),
        key("key", KeyUse::Remove),
        text("argument").multiple(),
    ],
    ..DEL
};

static XPENDING: Command = Command {
    name: "stream.guard.xpending",
    summary: "Internal: runs an XPENDING that the guard has caught.",
    access: Read,
    args: &[key("key", KeyUse::Read), text("argument").multiple()],
    ..XGROUP
};

static COPY: Command = Command {
    name: COPY_COMMAND,
    summary: "Internal: runs a COPY that the guard has caught, or one to another database on Valkey.",
    complexity: "As COPY",
    access: Grow,
    args: &[
        key("source", KeyUse::Read),
        key("destination", KeyUse::Append),
        text("argument").multiple().optional(),
    ],
    ..DEL
};

const fn stand_in(name: &'static str, access: Access, acl_categories: &'static str) -> Command {
    Command {
        name,
        summary: "Internal: runs the native command of this name, which the guard has caught.",
        complexity: "As the native command",
        access,
        acl_categories,
        args: const { &[text("argument").multiple().optional()] },
        run,
    }
}

static WITH_NATIVE_KEYS: &[Command] = &[
    stand_in("stream.guard.set", Grow, "string slow"),
    stand_in("stream.guard.setex", Grow, "string slow"),
    stand_in("stream.guard.psetex", Grow, "string slow"),
    stand_in("stream.guard.mset", Grow, "string slow"),
    stand_in("stream.guard.msetex", Grow, "string slow"),
    stand_in("stream.guard.delex", Write, "string fast"),
    stand_in("stream.guard.expire", Write, "keyspace fast"),
    stand_in("stream.guard.pexpire", Write, "keyspace fast"),
    stand_in("stream.guard.expireat", Write, "keyspace fast"),
    stand_in("stream.guard.pexpireat", Write, "keyspace fast"),
    stand_in("stream.guard.persist", Write, "keyspace fast"),
    stand_in("stream.guard.ttl", Read, "keyspace fast"),
    stand_in("stream.guard.pttl", Read, "keyspace fast"),
    stand_in("stream.guard.expiretime", Read, "keyspace fast"),
    stand_in("stream.guard.pexpiretime", Read, "keyspace fast"),
    stand_in("stream.guard.rename", Write, "keyspace slow"),
    stand_in("stream.guard.restore", Grow, "keyspace slow dangerous"),
    stand_in("stream.guard.dump", Read, "keyspace slow"),
    stand_in("stream.guard.migrate", Write, "keyspace slow dangerous"),
    stand_in("stream.guard.flushdb", Write, "keyspace slow dangerous"),
    stand_in("stream.guard.flushall", Write, "keyspace slow dangerous"),
    stand_in("stream.guard.sunionstore", Grow, "set slow"),
    stand_in("stream.guard.sinterstore", Grow, "set slow"),
    stand_in("stream.guard.sdiffstore", Grow, "set slow"),
    stand_in("stream.guard.zunionstore", Grow, "sortedset slow"),
    stand_in("stream.guard.zinterstore", Grow, "sortedset slow"),
    stand_in("stream.guard.zdiffstore", Grow, "sortedset slow"),
    stand_in("stream.guard.zrangestore", Grow, "sortedset slow"),
    stand_in("stream.guard.geosearchstore", Grow, "geo slow"),
    stand_in("stream.guard.georadius", Grow, "geo slow"),
    stand_in("stream.guard.georadiusbymember", Grow, "geo slow"),
    stand_in(
        "stream.guard.sort",
        Grow,
        "set sortedset list slow dangerous",
    ),
    stand_in("stream.guard.bitop", Grow, "bitmap slow"),
    stand_in("stream.guard.xrange", Read, "stream slow"),
    stand_in("stream.guard.xrevrange", Read, "stream slow"),
    stand_in("stream.guard.xinfo", Read, "stream slow"),
    stand_in("stream.guard.xread", Read, "stream slow blocking"),
    stand_in("stream.guard.xautoclaim", Write, "stream fast"),
    stand_in("stream.guard.xtrim", Write, "stream slow"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_guarded_command_has_a_stand_in_of_its_name_that_writes_if_it_does() {
        for row in crate::guard::TABLE {
            let stand_in = all()
                .find(|command| command.name == row.stand_in)
                .expect(row.title);
            assert_eq!(stand_in.access >= Write, row.is_write, "{}", row.title);
            assert!(
                row.native
                    .to_bytes()
                    .eq_ignore_ascii_case(native_name(stand_in).as_bytes())
            );
        }
    }
}
