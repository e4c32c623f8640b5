//! How late scheduled messages are, and what a great many of them cost.

use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use testkit::report::{figure, time};
use testkit::{Client, Server, call, cmd, eventually_within, now_ms};

use super::Section;
use crate::data::{Fixtures, KEY, PATIENCE};
use crate::report::{Report, finding};

pub const SECTION: Section = Section {
    name: "later",
    about: "STREAM.SCHEDULE: lateness, memory, and a million messages at once",
    operations: &[],
    judge,
};

const MANY: u64 = 1_000_000;
const BODY_BYTES: usize = 100;
const TIMED: u64 = 500;
const SLICE_LIMIT: Duration = Duration::from_millis(5);

fn judge(_: &Fixtures, report: &mut Report) {
    let late_ms = lateness_ms();
    report.target(
        "a scheduled message reaches a blocked reader within 5 ms at p99",
        |_| finding(late_ms <= 5.0, late_ms, format!("{} ms", figure(late_ms))),
    );
    let [few, many] = [MANY / 10, MANY].map(flood);
    report.target(
        "a million due in one millisecond: no slice over 5 ms",
        |_| {
            finding(
                many.slice <= SLICE_LIMIT,
                many.slice.as_secs_f64(),
                time(many.slice),
            )
        },
    );
    report.target(
        "a million waiting take at most 250 bytes each beyond their payloads",
        |_| {
            finding(
                many.bytes <= 250.0,
                many.bytes,
                format!("{} bytes", figure(many.bytes)),
            )
        },
    );
    report.target(
        "with ten times as many waiting, each costs at most a fifth more",
        |_| {
            let figures = format!("{} us and {} us", figure(few.cpu_us), figure(many.cpu_us));
            finding(
                many.cpu_us <= 1.2 * few.cpu_us,
                many.cpu_us / few.cpu_us,
                figures,
            )
        },
    );
    let took = deletion();
    report.target(
        "STREAM.SAFEDEL of a million waiting holds the server for under 5 ms",
        |_| finding(took <= SLICE_LIMIT, took.as_secs_f64(), time(took)),
    );
}

fn lateness_ms() -> f64 {
    let server = Server::start();
    let (mut client, first_ms) = (server.client(), now_ms() + 500);
    let times = Vec::from_iter((0..TIMED).map(|number| first_ms + number * 23 + number / 50 * 150));
    client.pipeline(
        times
            .iter()
            .map(|&at| cmd!("STREAM.SCHEDULE", KEY, "AT", at, "FIELDS", "n", 1)),
    );
    let mut last = "0".to_owned();
    let mut late = Vec::from_iter(times.iter().map(|&at| {
        last = call!(
            client, "XREAD", "COUNT", 1, "BLOCK", 0, "STREAMS", KEY, &last
        )[0][1][0][0]
            .text();
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        now.as_secs_f64() * 1e3 - at as f64
    }));
    late.sort_by(f64::total_cmp);
    late[late.len() * 99 / 100]
}

fn schedule(client: &mut Client, messages: u64, due_ms: u64) {
    let message = cmd!(
        "STREAM.SCHEDULE",
        KEY,
        "AT",
        due_ms,
        "FIELDS",
        "body",
        "x".repeat(BODY_BYTES)
    );
    (0..messages / 1000).for_each(|_| _ = client.pipeline(vec![message.clone(); 1000]));
}

struct Flood {
    /// These two are for each message.
    bytes: f64,
    cpu_us: f64,
    slice: Duration,
}

fn flood(messages: u64) -> Flood {
    let server = Server::start();
    let mut client = server.client();
    let memory = |client: &mut Client| client.info("memory").int("used_memory");
    let (empty, before, due_ms) = (memory(&mut client), client.cpu(), now_ms() + messages / 40);
    schedule(&mut client, messages, due_ms);
    assert!(now_ms() < due_ms, "scheduling them took too long");
    let bytes = (memory(&mut client) - empty) as f64 / messages as f64;
    eventually_within(PATIENCE, "all are added", || {
        sleep(Duration::from_millis(100));
        (call!(client, "XLEN", KEY) == messages as i64).then_some(())
    });
    Flood {
        bytes: bytes - (BODY_BYTES + "body".len()) as f64,
        cpu_us: (client.cpu() - before).main_thread.as_secs_f64() * 1e6 / messages as f64,
        slice: Duration::from_micros(
            client
                .info("safestream")
                .int("safestream_longest_slice_cpu_us") as u64,
        ),
    }
}

fn deletion() -> Duration {
    let server = Server::start();
    let mut client = server.client();
    schedule(&mut client, MANY, now_ms() + 3_600_000);
    let before = client.cpu();
    assert_eq!(
        call!(client, "STREAM.SAFEDEL", KEY, "WAIT")["scheduled"],
        MANY as i64
    );
    (client.cpu() - before).main_thread
}
