//! Running the program, and the data that its tests share.

pub mod exporter;
pub mod relay;
pub mod terminal;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::process::{Command, Stdio};

use serde_json::Value;
use testkit::{Arg, Client, Server, call, cmd};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_safestream");
/// Sets a window's title, clears the screen in 7 and in 8 bits, turns text around, and is no UTF-8.
pub const HOSTILE: &[u8] = b"a\x1b]0;owned\x07\x1b[2J\xc2\x9b2J\xe2\x80\xae\r\n\x7f\xff";

pub struct Program {
    command: Command,
    input: &'static str,
}

#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// The words of `line`, with no connection options.
pub fn program(line: &str) -> Program {
    let mut command = Command::new(PROGRAM);
    command
        .args(line.split_whitespace())
        .env_remove("REDISCLI_AUTH");
    Program { command, input: "" }
}

/// A timeout long enough for a crowded machine.
pub fn on(server: &Server, line: &str) -> Program {
    program(&format!("-t 60 -p {} {line}", server.port()))
}

impl Program {
    pub fn word(mut self, word: impl AsRef<[u8]>) -> Self {
        self.command.arg(OsString::from_vec(word.as_ref().to_vec()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn answering(self, input: &'static str) -> Self {
        Self { input, ..self }
    }

    pub fn spawn(mut self) -> std::process::Child {
        let piped = self
            .command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        piped.spawn().expect("the program starts")
    }

    /// Also checks that nothing in the output could steer a terminal.
    #[track_caller]
    pub fn exits(self, code: i32) -> Ended {
        let input = self.input;
        let mut child = self.spawn();
        // A program that asks nothing may have ended already.
        let _ = child
            .stdin
            .take()
            .expect("a pipe")
            .write_all(input.as_bytes());
        let output = child.wait_with_output().expect("the program ends");
        let text = |bytes| String::from_utf8(bytes).expect("UTF-8");
        let ended = Ended {
            code: output.status.code().expect("an exit code"),
            out: text(output.stdout),
            err: text(output.stderr),
        };
        let steers = |letter: char| letter != '\n' && letter.is_control() || letter == '\u{202e}';
        assert!(
            !ended.out.contains(steers) && !ended.err.contains(steers),
            "{ended:?}"
        );
        assert_eq!(ended.code, code, "{ended:?}");
        ended
    }
}

impl Ended {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).expect("JSON")
    }

    #[track_caller]
    pub fn says(&self, parts: &[&str]) -> &Self {
        for part in parts {
            assert!(
                self.out.contains(part) || self.err.contains(part),
                "no {part:?} in {self:?}"
            );
        }
        self
    }
}

/// Group `g` with `pending` entries held by `worker`, and one more unread.
pub fn fill(client: &mut Client, key: impl Arg + Copy, pending: u64) {
    call!(client, "XGROUP", "CREATE", key, "g", 0, "MKSTREAM");
    client.pipeline((0..=pending).map(|n| cmd!("XADD", key, "*", "n", n)));
    if pending > 0 {
        call!(
            client,
            "XREADGROUP",
            "GROUP",
            "g",
            "worker",
            "COUNT",
            pending,
            "STREAMS",
            key,
            ">"
        );
    }
}

/// Dead-letters the oldest pending entry of group `g`, and answers its record's ID.
pub fn bury(client: &mut Client, key: impl Arg + Copy, queue: &str, reason: impl Arg) -> String {
    let id = call!(client, "XPENDING", key, "g")[1].clone();
    call!(client, "STREAM.DLQ", "ADD", key, queue, "g", reason, id)[0].text()
}

pub fn pending(client: &mut Client, key: &str, group: &str) -> i64 {
    call!(client, "XPENDING", key, group)[0].int()
}

pub fn writes(server: &Server) -> i64 {
    server
        .client()
        .info("persistence")
        .int("rdb_changes_since_last_save")
}

pub fn plain() -> Server {
    Server::builder().without_module().start()
}
