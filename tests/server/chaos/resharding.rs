//! The traffic of `capped.rs` on a cluster, while `redis-cli --cluster reshard` moves its slots to and fro.

use std::collections::BTreeSet;
use std::process::{Command as Program, Stdio};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use safestream::stream::slot;
use testkit::{Client, Cluster, Command, Reply, Server, cmd};

use super::capped::{RULES, entries, kept};
use crate::support::env::number_from_env;
use testkit::redis_cli;

/// The program takes a node's lowest slots first.
const SLOTS: usize = 6;

/// Follows redirections as a cluster client does.
struct Router<'a> {
    cluster: &'a Cluster,
    nodes: Vec<Client>,
}

impl<'a> Router<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            nodes: cluster.nodes.iter().map(Server::client).collect(),
        }
    }

    /// `None` for `TRYAGAIN`.
    fn ask(&mut self, command: impl Into<Command>) -> Option<Reply> {
        let (command, mut node, mut is_asking) = (command.into(), 0, false);
        loop {
            if is_asking {
                self.nodes[node].run("ASKING");
            }
            let reply = self.nodes[node].ask(&command);
            let Some(error) = reply.error().filter(|error| !error.starts_with("TRYAGAIN")) else {
                return reply.error().is_none().then_some(reply);
            };
            let is_named = |server: &Server| error.ends_with(&format!(":{}", server.port()));
            node = (self.cluster.nodes.iter().position(is_named))
                .unwrap_or_else(|| panic!("{command:?}: {error}"));
            is_asking = error.starts_with("ASK");
        }
    }
}

#[derive(Default)]
struct Queue {
    key: String,
    produced: usize,
    processed: BTreeSet<usize>,
}

impl Queue {
    /// One worker's life. It reads all that is new, so that the cap takes nothing unread.
    fn run(&mut self, worker: &mut Router, random: &mut SmallRng) {
        let (key, name) = (&self.key, format!("w{}", random.random_range(0..3)));
        for _ in 0..4 {
            worker
                .ask(format!("XADD {key} MAXLEN 40 * n {}", self.produced))
                .expect("a producer never fails");
            self.produced += 1;
        }
        let read = format!("XREADGROUP GROUP work {name} STREAMS {key} >");
        let mut held = Vec::new();
        while let Some(got) = worker
            .ask(&*read)
            .map(|reply| entries(&reply))
            .filter(|got| !got.is_empty())
        {
            held.extend(got);
        }
        for (id, n) in held {
            let nack = |options: &str| {
                format!(
                    "STREAM.NACK {key} work {name} {options} IDS 1 {}",
                    id.text()
                )
            };
            match random.random_range(0..10) {
                0 => _ = worker.ask(nack("FATAL")),
                1 => _ = worker.ask(nack("DELAY 9000000")),
                2 => {}
                _ => {
                    self.processed.insert(n);
                    worker.ask(cmd!("XACK", key, "work", id));
                }
            }
        }
        if random.random_bool(0.2) {
            worker.ask(format!("XGROUP DELCONSUMER {key} work {name}"));
        }
    }
}

#[test]
fn no_message_is_lost_and_no_key_clashes() {
    let cluster = Cluster::start(Server::builder(), 0);
    let (mut admin, mut random) = (
        Router::new(&cluster),
        SmallRng::seed_from_u64(number_from_env("SEED", 1)),
    );
    if !admin.nodes[0].is_at_least(7, 0) {
        return assert!(
            admin.nodes[0]
                .fail("STREAM.TEMPLATE SET t * * RETRY 1")
                .contains("7.0")
        );
    }
    let template = format!("STREAM.TEMPLATE SET t q* * DLQ :dead {RULES}");
    admin
        .nodes
        .iter_mut()
        .for_each(|node| _ = node.run(&*template));
    let keys = (0..)
        .map(|n| format!("q{n}"))
        .filter(|key| slot::of(key.as_bytes()) < SLOTS);
    let mut queues: Vec<_> = keys
        .take(8)
        .map(|key| Queue {
            key,
            ..Queue::default()
        })
        .collect();
    for (number, Queue { key, .. }) in queues.iter().enumerate() {
        admin.ask(format!("XGROUP CREATE {key} work $ MKSTREAM"));
        if number % 2 == 0 {
            admin.ask(format!(
                "STREAM.POLICY SET {key} work DLQ {{{key}}}:dead {RULES}"
            ));
        }
        // These keep the slot on the move for a while.
        admin.nodes[0].pipeline((0..300).map(|n| format!("SET {{{key}}}:filler:{n} 1")));
    }
    let ids: Vec<_> = admin
        .nodes
        .iter_mut()
        .map(|node| node.run("CLUSTER MYID").text())
        .collect();
    for round in 0..number_from_env("FAULTS", 10).div_ceil(5) as usize {
        let (from, to) = (round % 2, (round + 1) % 2);
        let line = format!(
            "--cluster reshard 127.0.0.1:{} --cluster-from {} --cluster-to {} --cluster-slots {SLOTS} --cluster-pipeline 1 --cluster-yes",
            cluster.nodes[0].port(),
            ids[from],
            ids[to]
        );
        let mut reshard = Program::new(redis_cli::program())
            .args(line.split(' '))
            .stdout(Stdio::null())
            .spawn()
            .expect("it starts");
        while reshard.try_wait().expect("a status").is_none() {
            let mut worker = Router::new(&cluster);
            queues
                .iter_mut()
                .for_each(|queue| queue.run(&mut worker, &mut random));
        }
        assert!(reshard.wait().expect("a status").success(), "round {round}");
        for Queue {
            key,
            produced,
            processed,
        } in &queues
        {
            let [owed, dead] =
                kept(&mut admin.nodes[to], key, &format!("{{{key}}}:dead")).expect("every payload");
            let is_kept = |n: &usize| {
                [processed, &owed, &dead]
                    .iter()
                    .any(|place| place.contains(n))
            };
            assert_eq!(
                (0..*produced).find(|n| !is_kept(n)),
                None,
                "lost from {key} in round {round}"
            );
        }
        let agrees = |node: &mut Client| {
            node.run("CLUSTER SLOTS")
                .items()
                .iter()
                .any(|range| range[0] == 0 && range[2][2] == &*ids[to])
        };
        testkit::eventually("all nodes agree", || admin.nodes.iter_mut().all(agrees));
    }
}
