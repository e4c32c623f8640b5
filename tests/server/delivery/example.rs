//! The recovery drill, with examples/worker.py.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use testkit::{Client, Server, eventually, paths};

use crate::support::jobs::JobControl;
use crate::support::letters::{contents, payload};

/// Dropping it is `kill -9`.
struct Worker {
    process: Child,
    output: PathBuf,
}

impl Worker {
    fn start(server: &Server, name: &str, options: &str) -> Self {
        let output = server.dir().join(name);
        let process = Command::new(paths::python())
            .arg(paths::repository().join("examples/worker.py"))
            .args([name, "--port", &server.port().to_string()])
            .args(options.split(' '))
            .stdout(File::create(&output).expect("a file for its output"))
            .spawn();
        Self {
            process: process.expect("Python starts"),
            output,
        }
    }

    fn await_line(&mut self, line: &str) {
        eventually(&format!("the worker prints {line:?}"), || {
            let printed = fs::read_to_string(&self.output).expect("its output");
            let exit = self.process.try_wait().expect("a child");
            assert!(exit.is_none(), "the worker ended:\n{printed}");
            printed.lines().any(|found| found == line)
        });
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Both fail only for a process that has gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// `None` on Redis 6.2, which cannot run the example's policy.
fn start_server() -> Option<(Server, Client)> {
    let server = Server::start();
    let mut client = server.client();
    client.run("XGROUP CREATE orders billing 0 MKSTREAM");
    if client.is_at_least(7, 0) {
        return Some((server, client));
    }
    assert!(
        client
            .fail("STREAM.POLICY SET orders billing RETRY 1")
            .contains("Redis 7.0")
    );
    None
}

#[test]
fn a_second_worker_takes_over_charges_nothing_twice_and_sets_the_poison_aside() {
    let Some((server, mut client)) = start_server() else {
        return;
    };
    client.pipeline([
        "XADD orders 1 order 1001 cents 1",
        "XADD orders 2 order 1002 cents plenty",
        "XADD orders 3 order 1003 cents 20",
    ]);
    // The first dies between a charge and its acknowledgement.
    let mut first = Worker::start(&server, "worker-1", "--receipt-seconds 600");
    first.await_line("charged 1001");
    drop(first);
    assert_eq!(client.pending("orders", "billing"), 3);

    let mut second = Worker::start(&server, "worker-2", "--lease-ms 700");
    second.await_line("already charged 1001");
    eventually("nothing is pending", || {
        client.pending("orders", "billing") == 0
    });
    assert_eq!(client.run("GET {orders}:revenue"), "21");
    let [record] = &contents(&mut client, "{orders}:dlq")[..] else {
        panic!("one dead letter")
    };
    assert!(
        record["dlq:reason"].text().starts_with("ValueError:") && record["dlq:retry_count"] == "3"
    );
    assert_eq!(payload(record), ["order", "1002", "cents", "plenty"]);

    // The key also holds for a message that returns under a new ID.
    client.run("XADD orders * order 1003 cents 20");
    second.await_line("already charged 1003");
    assert_eq!(client.run("GET {orders}:revenue"), "21");
}

#[test]
fn a_worker_outlives_the_deletion_of_its_stream() {
    let Some((server, mut client)) = start_server() else {
        return;
    };
    client.run("XADD orders * order 1001 cents 1");
    let mut worker = Worker::start(&server, "worker-1", "--lease-ms 500");
    worker.await_line("charged 1001");
    client.complete("STREAM.SAFEDEL orders");
    worker.await_line("the stream or the group was deleted; joining again");
    client.run("XADD orders * order 1002 cents 1");
    worker.await_line("charged 1002");
}
