//! `make picture`: runs `safestream top` in a pseudo-terminal, on a cluster with traffic, and saves its screen.

mod svg;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/program/support/terminal.rs"]
mod terminal;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use testkit::{Client, Cluster, Server, call, cmd, fixture, paths};

use terminal::Terminal;

const SIZE: [u16; 2] = [16, 146];
/// Long enough to fill the charts.
const WATCHED: Duration = Duration::from_secs(38);
const TURN: Duration = Duration::from_millis(100);

struct Queue {
    key: &'static str,
    /// Each group, and the entries in a thousand that its worker always fails on.
    groups: &'static [(&'static str, u64)],
    per_turn: f64,
}

const QUEUES: [Queue; 5] = [
    Queue {
        key: "orders",
        groups: &[("billing", 4), ("shipping", 0)],
        per_turn: 40.0,
    },
    Queue {
        key: "emails",
        groups: &[("sender", 350)],
        per_turn: 12.0,
    },
    Queue {
        key: "clicks",
        groups: &[("analytics", 0)],
        per_turn: 110.0,
    },
    Queue {
        key: "tenant:17",
        groups: &[("import", 0)],
        per_turn: 3.0,
    },
    Queue {
        key: "tenant:42",
        groups: &[("import", 0)],
        per_turn: 6.0,
    },
];

fn run_queue(queue: &Queue, mut client: Client, stop: &AtomicBool) {
    let (start, mut number) = (Instant::now(), 0);
    while !stop.load(Relaxed) {
        let swell = 1.0 + 0.5 * (start.elapsed().as_secs_f64() / 3.0 + queue.per_turn).sin();
        let batch = (queue.per_turn * swell) as u64;
        client.pipeline((number..number + batch).map(|n| cmd!("XADD", queue.key, "*", "n", n)));
        number += batch;
        for &(group, failures) in queue.groups {
            for _ in 0..8 {
                let reply = call!(
                    client,
                    "XREADGROUP",
                    "GROUP",
                    group,
                    "worker-1",
                    "COUNT",
                    500,
                    "STREAMS",
                    queue.key,
                    ">"
                );
                let entries = if reply.is_nil() {
                    &[]
                } else {
                    reply[0][1].items()
                };
                let works =
                    |n: String| n.parse::<u64>().expect("a number") * 379 % 1000 >= failures;
                let done = entries.iter().filter(|entry| works(entry[1]["n"].text()));
                client.pipeline(done.map(|entry| cmd!("XACK", queue.key, group, entry[0])));
            }
        }
        thread::sleep(TURN);
    }
}

fn main() {
    let path = env::args().nth(1).expect("the path of the picture");
    let cluster = Cluster::start(Server::builder(), 0);
    fixture::incident(1_200_000).restore(&mut cluster.client_for("audit-log"), "audit-log");
    for queue in &QUEUES {
        let mut client = cluster.client_for(queue.key);
        for (group, _) in queue.groups {
            call!(client, "XGROUP", "CREATE", queue.key, *group, 0, "MKSTREAM");
            client.run(format!(
                "STREAM.POLICY SET {0} {group} RETRY 1000 DLQ {{{0}}}:dlq MAXDELIVERIES 3 TRIM",
                queue.key
            ));
        }
    }
    let (program, port) = (
        paths::module().with_file_name("safestream"),
        cluster.nodes[0].port().to_string(),
    );
    let stop = AtomicBool::new(false);
    let screen = thread::scope(|scope| {
        for queue in &QUEUES {
            let (client, stop) = (cluster.client_for(queue.key), &stop);
            scope.spawn(move || run_queue(queue, client, stop));
        }
        let terminal = Terminal::start(
            &[&program.to_string_lossy(), "-p", &port, "top", "-i", "1s"],
            SIZE,
        );
        thread::sleep(WATCHED);
        stop.store(true, Relaxed);
        terminal.screen()
    });
    assert!(
        screen.contents().contains("7 groups on 3 nodes"),
        "{}",
        screen.contents()
    );
    fs::write(&path, svg::of(&screen)).expect("the picture is written");
    println!("{}\nThe picture is in {path}", screen.contents());
}
