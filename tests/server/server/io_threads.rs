//! No code of the module's runs on a server's I/O threads.

use testkit::{Command, Server, call};

use crate::support::circumstances::{Setup, keep_io_threads_busy};
use crate::support::queue::failing;

const ROUNDS: i64 = 100;
const DEPTH: i64 = 20;

#[test]
fn pipelines_of_several_clients_crash_nothing_and_replicate_whole() {
    let setup = Setup::IoThreads.configure(Server::builder());
    let server = setup.config("appendonly yes").start();
    let replica = server.plain_replica();
    keep_io_threads_busy(&mut server.client());
    failing(10).restore(&mut server.client(), "s");
    let commands = [
        "STREAM.RECLAIM s g w 0 COUNT 1",
        "STREAM.POLICY SET s g ALERT 9",
        "STREAM.GUARD.MSET a 1 b 2",
        "XADD t * a b",
    ];
    std::thread::scope(|scope| {
        for command in commands.repeat(2) {
            let mut client = server.client();
            scope.spawn(move || {
                (0..ROUNDS)
                    .for_each(|_| drop(client.pipeline((0..DEPTH).map(|_| Command::from(command)))))
            });
        }
    });
    replica.catch_up_with(&server);
    assert_eq!(call!(replica.client(), "XLEN", "t"), 2 * ROUNDS * DEPTH);
    assert!(!replica.log().contains("CRITICAL"));
}
