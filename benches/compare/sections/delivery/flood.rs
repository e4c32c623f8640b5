//! The module's memory and its longest turn when a whole pending list falls due, or is delayed.

use std::time::{Duration, Instant};

use testkit::report::{bytes, count, time};
use testkit::{Client, call, eventually_within, now_ms};

use super::{LEASE_MS, blocking_read, id, queue, start_with_policy};
use crate::data::{CONSUMER, DLQ, GROUP, KEY, MAX_DELIVERIES, PATIENCE};
use crate::report::{Report, finding};

const BATCH: u64 = 100;

/// What becomes of the entries, how often each has been delivered, how long ago, and the work.
type Flood = (&'static str, u64, u64, fn(&mut Client, u64));

const FLOODS: [Flood; 3] = [
    ("falling due", 1, LEASE_MS, work_off),
    (
        "out of attempts",
        MAX_DELIVERIES,
        LEASE_MS,
        await_dead_letters,
    ),
    ("delayed by STREAM.NACK", 1, 0, delay),
];

pub fn judge(pending: u64, report: &mut Report) {
    for (name, deliveries, idle_ms, work) in FLOODS {
        let delivered_ms = now_ms() - idle_ms;
        let (_server, mut client) =
            start_with_policy(&queue(pending, 0, move |_| (delivered_ms, deliveries)));
        client.pipeline([
            "CONFIG SET slowlog-log-slower-than 500",
            "CONFIG SET slowlog-max-len 10000",
            "SLOWLOG RESET",
        ]);
        let start = Instant::now();
        work(&mut client, pending);
        let took = start.elapsed();

        let commands = client.run("SLOWLOG GET 10000");
        let slowest_us = commands
            .items()
            .iter()
            .map(|row| row[2].int())
            .max()
            .unwrap_or(0);
        let info = client.info("safestream");
        let [slice, command] = [info.int("safestream_longest_slice_cpu_us"), slowest_us]
            .map(|us| Duration::from_micros(us as u64));
        let memory = info.int("safestream_memory_peak_bytes") as u64;
        report.target(
            format!(
                "{} entries {name}: no slice over 5 ms, under 16 MiB",
                count(pending)
            ),
            |_| {
                let figures = format!(
                    "longest slice {}, slowest command {}, {}, took {}",
                    time(slice),
                    time(command),
                    bytes(memory),
                    time(took)
                );
                finding(
                    slice <= Duration::from_millis(5) && memory < 16 << 20,
                    slice,
                    figures,
                )
            },
        );
    }
}

fn work_off(client: &mut Client, pending: u64) {
    let mut acknowledged = 0;
    while acknowledged < pending {
        let reply = client.run(blocking_read(BATCH));
        let ids: Vec<_> = reply[0][1].items().iter().map(|entry| &entry[0]).collect();
        acknowledged += call!(client, "XACK", KEY, GROUP, ids).int() as u64;
    }
}

fn await_dead_letters(client: &mut Client, pending: u64) {
    eventually_within(PATIENCE, "every entry is dead-lettered", || {
        (call!(client, "XLEN", DLQ) == pending as i64).then_some(())
    });
}

fn delay(client: &mut Client, pending: u64) {
    for first in (0..pending).step_by(BATCH as usize) {
        let ids: Vec<_> = (first..pending.min(first + BATCH)).map(id).collect();
        let delay_ms = LEASE_MS + first * 7919 % LEASE_MS;
        let reply = call!(
            client,
            "STREAM.NACK",
            KEY,
            GROUP,
            CONSUMER,
            "DELAY",
            delay_ms,
            "IDS",
            ids.len(),
            ids
        );
        assert!(reply.items().iter().all(|outcome| *outcome == 1));
    }
}
