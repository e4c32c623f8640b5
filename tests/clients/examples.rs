//! Runs the client examples against a real server.

use std::process::Command;

use testkit::{Server, paths};

const EXPECTED: &str = "\
3 pending, the oldest is 1-0
took 1-0 (order 1) from alice, delivery 2
1 dead letter
deletion done, 2 pending entries dropped
";

fn assert_runs(example: impl Fn() -> Command) {
    let server = Server::start();
    let mut client = server.client();
    client.run("CONFIG SET slowlog-log-slower-than 0");
    for protocol in ["2", "3"] {
        // What an interrupted run leaves behind.
        client.run("XGROUP CREATE example billing $ MKSTREAM");
        client.run("SLOWLOG RESET");
        let output = example()
            .args([&server.port().to_string(), protocol])
            .current_dir(paths::repository().join("examples"))
            .output();
        let output = output.expect("the example starts");
        assert!(output.status.success(), "RESP{protocol}: {output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), EXPECTED);
        assert_eq!(client.run("DBSIZE"), 0);

        let sent = format!("{:?}", client.run("SLOWLOG GET 100"));
        assert_eq!(sent.contains(r#""HELLO", "3""#), protocol == "3", "{sent}");
    }
}

fn script(interpreter: impl AsRef<std::ffi::OsStr>, file: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(file);
    command
}

#[test]
fn redis_py() {
    assert_runs(|| script(paths::python(), "client.py"));
}

#[test]
fn node_redis() {
    assert_runs(|| script("node", "client.mjs"));
}

#[test]
fn the_redis_crate() {
    let tests = std::env::current_exe().expect("this binary has a path");
    assert_runs(|| Command::new(tests.with_file_name("../examples/client")));
}
