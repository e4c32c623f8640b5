//! The recovery drill, with examples/worker.py.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use testkit::{Server, eventually, paths};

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

#[test]
fn a_second_worker_takes_over_charges_nothing_twice_and_sets_the_poison_aside() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline([
        "XADD orders 1 order 1001 cents 1",
        "XADD orders 2 order 1002 cents plenty",
        "XADD orders 3 order 1003 cents 20",
        "XADD orders 4 cents 5",
        "XADD orders 5 order 1005 cents 300",
    ]);

    // The first dies between a charge and its acknowledgement.
    let mut first = Worker::start(&server, "worker-1", "--receipt-seconds 600");
    first.await_line("charged 1001");
    drop(first);
    assert_eq!(client.pending("orders", "billing"), 5);
    assert_eq!(client.run("GET {orders}:revenue"), "1");

    let mut second = Worker::start(&server, "worker-2", "--idle-ms 50");
    second.await_line("already charged 1001");
    second.await_line("gave up on 2-0");
    eventually("nothing is pending", || {
        client.pending("orders", "billing") == 0
    });
    assert_eq!(client.run("GET {orders}:revenue"), "321");
    let takeover = &contents(&mut client, "{orders}:claims")[0];
    assert!(takeover["from"] == "worker-1" && takeover["to"] == "worker-2");

    let mut records = contents(&mut client, "{orders}:dlq");
    records.sort_by_key(|record| record["dlq:source_id"].id());
    let reasons = records.iter().map(|record| record["dlq:reason"].text());
    assert!(reasons.eq(["max-deliveries", "no-order-number"]));
    assert_eq!(records[0]["dlq:retry_count"], "3");
    assert_eq!(payload(&records[0]), ["order", "1002", "cents", "plenty"]);

    // The key also holds for a message that returns under a new ID.
    client.atomically([
        "XCLAIM orders billing worker-1 0 3 FORCE",
        "STREAM.DLQ ADD orders {orders}:dlq billing mistake 3",
    ]);
    client.complete("STREAM.DLQ REDRIVE {orders}:dlq orders billing REASON mistake FORCE");
    second.await_line("already charged 1003");
    assert_eq!(client.run("GET {orders}:revenue"), "321");
}

#[test]
fn a_worker_outlives_the_deletion_of_its_stream() {
    let server = Server::start();
    let mut client = server.client();
    client.run("XADD orders * order 1001 cents 1");
    let mut worker = Worker::start(&server, "worker-1", "--idle-ms 500");
    worker.await_line("charged 1001");
    client.complete("STREAM.SAFEDEL orders");
    worker.await_line("the stream or the group was deleted; joining again");
    client.run("XADD orders * order 1002 cents 1");
    worker.await_line("charged 1002");
}
