//! The server's CPU time for a read and its `XACK`, beside the ways to do without the module.

use std::time::Duration;

use testkit::report::{count, figure};
use testkit::{Client, Command, Reply, call, cmd, eventually, now_ms};

use super::{LEASE_MS, queue, start_with_policy};
use crate::data::{GROUP, KEY, server_from};

use crate::report::{Report, finding, highest, table};

/// Each `COUNT`, and the reads in one turn.
const BATCHES: [(u64, u64); 3] = [(1, 1000), (10, 500), (100, 100)];
/// The readers take turns, so that a busy spell of the machine hits all of them.
const TURNS: usize = 21;
const READ_AND_CLAIM: &str = include_str!("../../peers/read_and_claim.lua");

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Native,
    Served,
    Script,
    Claim,
}

impl Reader {
    fn name(self) -> &'static str {
        match self {
            Reader::Native => "native",
            Reader::Served => "under RETRY",
            Reader::Script => "Lua read-and-claim",
            Reader::Claim => "XREADGROUP CLAIM",
        }
    }

    fn read(self, batch: u64, script: &Reply) -> Command {
        let read = cmd!("XREADGROUP", "GROUP", GROUP, "reader", "COUNT", batch);
        match self {
            Reader::Native | Reader::Served => read.arg(cmd!("STREAMS", KEY, ">")),
            Reader::Claim => read.arg(cmd!("CLAIM", LEASE_MS, "STREAMS", KEY, ">")),
            Reader::Script => cmd!("EVALSHA", script, 1, KEY, GROUP, "reader", LEASE_MS, batch),
        }
    }
}

pub fn judge(leased: u64, report: &mut Report) {
    let mut lines = vec![
        [
            "Server CPU for a read and its XACK",
            "COUNT 1",
            "COUNT 10",
            "COUNT 100",
        ]
        .map(String::from)
        .to_vec(),
    ];
    for pending in [0, leased] {
        let costs = measure(pending);
        let ratios = |cost: &[f64; 3]| -> [f64; 3] {
            std::array::from_fn(|index| cost[index] / costs[0].1[index])
        };
        for (reader, cost) in &costs {
            let cells = cost
                .iter()
                .zip(ratios(cost))
                .map(|(us, ratio)| format!("{us:.1} us {ratio:.2}x"));
            let name = format!("  {}, {} leased", reader.name(), count(pending));
            lines.push([name].into_iter().chain(cells).collect());
        }
        let served = ratios(&costs[1].1);
        report.target(
            format!(
                "a served read and its XACK cost at most 1.2 times native, with {} leased",
                count(pending)
            ),
            |_| {
                finding(
                    served.iter().all(|&ratio| ratio <= 1.2),
                    highest(served),
                    served.map(figure).join(", "),
                )
            },
        );
    }
    report.details.push(table(&lines));
}

/// The median turn's microseconds for each reader and `COUNT`. The native and the served reader come first.
fn measure(pending: u64) -> Vec<(Reader, [f64; 3])> {
    let per_reader = TURNS as u64
        * BATCHES
            .iter()
            .map(|(batch, reads)| batch * reads)
            .sum::<u64>();
    let now = now_ms();
    let stream = queue(pending, 3 * per_reader, move |_| (now, 1));
    let (_ours, mut served) = start_with_policy(&stream);
    let plain = server_from(&stream.rdb(KEY)).without_module().start();
    let mut native = plain.client();
    let script = call!(native, "SCRIPT", "LOAD", READ_AND_CLAIM);
    await_first_pass(&mut served);

    let mut readers = vec![Reader::Native, Reader::Served, Reader::Script];
    if native
        .ask(Reader::Claim.read(1, &script).arg("x"))
        .error()
        .is_some_and(|text| !text.contains("syntax"))
    {
        readers.push(Reader::Claim);
    }
    let mut turns = vec![BATCHES.map(|_| Vec::new()); readers.len()];
    for _ in 0..TURNS {
        for (index, (batch, reads)) in BATCHES.into_iter().enumerate() {
            for (&reader, turns) in readers.iter().zip(&mut turns) {
                let client = if reader == Reader::Served {
                    &mut served
                } else {
                    &mut native
                };
                turns[index].push(turn(client, &reader.read(batch, &script), batch, reads));
            }
        }
    }
    let median_us = |mut times: Vec<Duration>| {
        times.sort_unstable();
        times[TURNS / 2].as_secs_f64() * 1e6
    };
    readers
        .into_iter()
        .zip(turns.into_iter().map(|times| times.map(median_us)))
        .collect()
}

/// A new rule reads the pending list once at full pace. After that the rescan never quite stops.
fn await_first_pass(client: &mut Client) {
    let mut busy_us = || client.info("safestream").int("safestream_busy_us");
    eventually("the module works under 5% of the time", || {
        let before = busy_us();
        std::thread::sleep(Duration::from_millis(200));
        busy_us() - before < 10_000
    });
}

fn turn(client: &mut Client, read: &Command, batch: u64, reads: u64) -> Duration {
    let before = client.cpu();
    for _ in 0..reads {
        let reply = client.run(read.clone());
        let ids: Vec<_> = reply[0][1].items().iter().map(|entry| &entry[0]).collect();
        assert_eq!(call!(client, "XACK", KEY, GROUP, ids), batch as i64);
    }
    (client.cpu() - before).main_thread / reads as u32
}
