//! What `ORDERBY` costs, and what it gains over `MAXPENDING 1`.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use testkit::report::figure;
use testkit::{Client, Server, call, cmd};

use super::Section;
use crate::data::{Fixtures, GROUP, KEY};
use crate::report::{Report, finding};

pub const SECTION: Section = Section {
    name: "order",
    about: "ORDERBY: its cost, its throughput with many workers, and a hot key (Redis 7.0 or later)",
    operations: &[],
    judge,
};

const ORDERED: &str = "RETRY 3600000 ORDERBY account HOLD 1000000";
const ACCOUNTS: u64 = 10_000;
/// Each `COUNT`, the reads in one turn, and the target.
const BATCHES: [(u64, u64, f64); 3] = [(1, 500, 1.25), (10, 200, 1.45), (100, 40, 1.7)];
/// Two equal servers can differ by several percent, so several pairs are started. They take turns.
const PAIRS: usize = 7;
const TURNS: usize = 7;
const WORKERS: usize = 64;

fn judge(_: &Fixtures, report: &mut Report) {
    if !Server::start().client().is_at_least(7, 0) {
        return report.not_run(SECTION.name, SECTION.about);
    }
    for (batch, reads, most) in BATCHES {
        let ratio = over_native(batch, reads);
        report.target(
            format!(
                "a read of {batch} and its XACK under ORDERBY cost at most {most} times native"
            ),
            |_| finding(ratio <= most, ratio, figure(ratio)),
        );
    }
    let [ordered, serial] = [ORDERED, "RETRY 3600000 MAXPENDING 1"].map(throughput);
    report.target(
        "64 workers with 10 ms of work each do 50 times as much as under MAXPENDING 1",
        |_| {
            let figures = format!(
                "{} and {} a second, {} times",
                figure(ordered),
                figure(serial),
                figure(ordered / serial)
            );
            finding(ordered / serial >= 50.0, serial / ordered, figures)
        },
    );
    let [few, many] = [10_000, 100_000].map(hot_key_us);
    report.target(
        "with ten times as many held, each costs at most a fifth more",
        |_| {
            finding(
                many <= 1.2 * few,
                many / few,
                format!("{} us and {} us", figure(few), figure(many)),
            )
        },
    );
}

fn start(rules: Option<&str>) -> (Server, Client) {
    let server = rules
        .map_or(Server::builder().without_module(), |_| Server::builder())
        .start();
    let mut client = server.client();
    call!(client, "XGROUP", "CREATE", KEY, GROUP, 0, "MKSTREAM");
    rules.inspect(|rules| _ = client.run(format!("STREAM.POLICY SET {KEY} {GROUP} {rules}")));
    (server, client)
}

fn add(client: &mut Client, entries: u64, accounts: u64) {
    let (mut random, body) = (SmallRng::seed_from_u64(entries), "x".repeat(100));
    client.pipeline((0..entries).map(|_| {
        cmd!(
            "XADD",
            KEY,
            "*",
            "account",
            random.random_range(0..accounts),
            "body",
            &body
        )
    }));
}

/// Answers how many entries it got.
fn work(client: &mut Client, consumer: usize, batch: u64, work: Duration) -> usize {
    let reply = call!(
        client,
        "XREADGROUP",
        "GROUP",
        GROUP,
        consumer,
        "COUNT",
        batch,
        "BLOCK",
        100,
        "STREAMS",
        KEY,
        ">"
    );
    if reply.is_nil() {
        return 0;
    }
    sleep(work);
    let ids: Vec<_> = reply[0][1].items().iter().map(|entry| &entry[0]).collect();
    call!(client, "XACK", KEY, GROUP, ids).int() as usize
}

fn over_native(batch: u64, reads: u64) -> f64 {
    let of_a_pair = |_| {
        let mut sides = [None, Some(ORDERED)].map(start);
        (sides.iter_mut())
            .for_each(|(_, client)| add(client, (TURNS as u64 + 1) * batch * reads, ACCOUNTS));
        [(); TURNS].map(|()| {
            let [native, ordered] = sides.each_mut().map(|(_, client)| {
                let before = client.cpu();
                let entries: usize = (0..reads)
                    .map(|_| work(client, 0, batch, Duration::ZERO))
                    .sum();
                (client.cpu() - before).main_thread.as_secs_f64() / entries as f64
            });
            ordered / native
        })
    };
    let mut ratios = Vec::from_iter((0..PAIRS).flat_map(of_a_pair));
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}

/// In messages a second.
fn throughput(rules: &str) -> f64 {
    let (server, mut client) = start(Some(rules));
    add(&mut client, 50_000, ACCOUNTS);
    let (clients, began) = ([(); WORKERS].map(|()| server.client()), Instant::now());
    let worker = |(consumer, mut client)| {
        let rounds =
            std::iter::repeat(()).take_while(|()| began.elapsed() < Duration::from_secs(5));
        rounds
            .map(|()| work(&mut client, consumer, 1, Duration::from_millis(10)))
            .sum::<usize>()
    };
    let done: usize = scope(|threads| {
        let started = Vec::from_iter(
            clients
                .into_iter()
                .enumerate()
                .map(|it| threads.spawn(move || worker(it))),
        );
        started
            .into_iter()
            .map(|thread| thread.join().expect("a worker ends well"))
            .sum()
    });
    done as f64 / 5.0
}

/// The server's CPU time for each entry of one line, all of which are held first.
fn hot_key_us(entries: u64) -> f64 {
    let (_server, mut client) = start(Some(ORDERED));
    add(&mut client, entries, 1);
    let before = client.cpu();
    while client.pending(KEY, GROUP) < entries as i64 {
        call!(
            client,
            "XREADGROUP",
            "GROUP",
            GROUP,
            0,
            "COUNT",
            100,
            "STREAMS",
            KEY,
            ">"
        );
    }
    let first = call!(client, "XPENDING", KEY, GROUP);
    call!(client, "XACK", KEY, GROUP, &first[1]);
    (1..entries).for_each(|_| assert_eq!(work(&mut client, 0, 1, Duration::ZERO), 1));
    (client.cpu() - before).main_thread.as_secs_f64() * 1e6 / entries as f64
}
