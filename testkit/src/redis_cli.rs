//! The `redis-cli` that came with the server under test.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::{Server, paths};

pub fn program() -> PathBuf {
    let server = paths::server();
    let name = server.file_name().expect("a program").to_string_lossy();
    server.with_file_name(name.replace("-server", "-cli"))
}

/// What a terminal shows after these lines are pasted at the prompt. None of them may fail.
#[track_caller]
pub fn paste(server: &Server, lines: &str) -> String {
    let mut cli = Command::new(program());
    cli.args(["--no-raw", "-h", "127.0.0.1", "-p"]);
    cli.arg(server.port().to_string());
    let cli = cli.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut cli = cli.expect("redis-cli starts");
    writeln!(cli.stdin.take().expect("a pipe"), "{lines}").expect("redis-cli reads");
    let output = cli.wait_with_output().expect("redis-cli ends");
    let shown = String::from_utf8_lossy(&output.stdout).into_owned();
    let failures = ["(error)", "Invalid argument", "\"failed\""];
    assert!(
        output.status.success() && !shown.is_empty() && !failures.iter().any(|f| shown.contains(f)),
        "{lines}\n{shown}"
    );
    shown
}
