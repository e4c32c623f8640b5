//! The native commands that the module takes over, each with the command that stands in for it.
//! A user needs the right to both.

/// A native command, with `@` for its key, and its stand-in.
pub type Probe = (&'static str, &'static str);

pub const READ: Probe = (
    "XREADGROUP GROUP g c STREAMS @ >",
    "stream.guard.xreadgroup",
);

pub const DELETE_CONSUMER: Probe = ("XGROUP DELCONSUMER @ g c", "stream.guard.xgroup");
pub const CLAIM: Probe = ("XCLAIM @ g c 0 0", "stream.guard.xclaim");
pub const AUTO_CLAIM: Probe = ("XAUTOCLAIM @ g c 0 0", "stream.guard.xautoclaim");
pub const MIGRATE: Probe = ("MIGRATE host 1 @ 0 1", "stream.guard.migrate");
pub const TRIMS: [Probe; 2] = [
    ("XADD @ * f v", "stream.guard.xadd"),
    ("XTRIM @ MAXLEN 0", "stream.guard.xtrim"),
];

/// The first [`HARMLESS_TO_DELETIONS`] leave no trace of a slow deletion that they meet.
pub const FOR_GUARD: &[Probe] = &[
    ("DEL @", "stream.guard.del"),
    ("UNLINK @", "stream.guard.unlink"),
    ("XPENDING @ g", "stream.guard.xpending"),
    ("XINFO GROUPS @", "stream.guard.xinfo"),
    ("XGROUP DESTROY @ g", "stream.guard.xgroup"),
    DELETE_CONSUMER,
    ("XGROUP CREATE @ g 0", "stream.guard.xgroup"),
    READ,
    ("XACK @ g 0", "stream.guard.xack"),
    ("XACKDEL @ g IDS 1 0", "stream.guard.xackdel"),
    ("XNACK @ g FAIL IDS 1 0", "stream.guard.xnack"),
    CLAIM,
    AUTO_CLAIM,
    ("COPY @ @", "stream.guard.copy"),
    ("DUMP @", "stream.guard.dump"),
    MIGRATE,
];
pub const HARMLESS_TO_DELETIONS: usize = 4;
