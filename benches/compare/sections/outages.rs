//! What the rules for outages cost while they are not acting, and how soon they bring messages back.

use std::time::{Duration, Instant};

use testkit::report::figure;
use testkit::{Client, Server, call, cmd};

use super::Section;
use crate::data::{Fixtures, GROUP, KEY};
use crate::measure::wait_until_quiet;
use crate::report::{Report, finding, highest};

pub const SECTION: Section = Section {
    name: "outages",
    about: "BREAKER, DISCONNECT, MAXBACKLOG and RECREATE: their cost, and the time to recover (Redis 7.0 or later)",
    operations: &[],
    judge,
};

const RETRY: &str = "RETRY 3600000";
const IDLE_RULES: [&str; 4] = [
    "BREAKER 5 5000",
    "DISCONNECT 2000",
    "MAXBACKLOG 1000000",
    "RECREATE",
];
/// Two equal servers can differ by several percent for as long as they run, so many pairs are started.
const PAIRS: usize = 21;
/// The two sides take turns, so that a busy spell of the machine hits both.
const TURNS: usize = 9;
const COMMANDS_IN_A_TURN: usize = 500;
const TRIALS: u32 = 10;

fn judge(_: &Fixtures, report: &mut Report) {
    if !Server::start().client().is_at_least(7, 0) {
        return report.not_run(SECTION.name, SECTION.about);
    }
    let rises = IDLE_RULES.map(|rule| rise(rule, read_and_acknowledge));
    report.target(
        "a rule that is not acting adds under 2% to a served read and its XACK",
        |_| {
            let figures: Vec<_> = IDLE_RULES
                .iter()
                .zip(rises)
                .map(|(rule, rise)| format!("{rule} {rise:+.1}%"))
                .collect();
            finding(highest(rises) < 2.0, highest(rises), figures.join(", "))
        },
    );
    let [own, other] =
        [KEY, "other"].map(|key| rise("MAXBACKLOG 1000000", |client| add(client, key)));
    report.target(
        "MAXBACKLOG adds under 15% to an XADD on its stream, and under 2% on another",
        |_| {
            finding(
                own < 15.0 && other < 2.0,
                own,
                format!("{own:+.1}%, {other:+.1}%"),
            )
        },
    );
    let worst_ms = |trial: fn(u32) -> Duration| {
        highest((0..TRIALS).map(|number| trial(number).as_secs_f64() * 1e3))
    };
    let recovery_ms = worst_ms(recovery);
    report.target("after an outage, deliveries are back within the lease of 200 ms and the cooldown of 300 ms", |_| {
        finding(recovery_ms <= 500.0, recovery_ms, format!("{} ms at worst", figure(recovery_ms)))
    });
    let return_ms = worst_ms(return_from_a_dead_worker);
    report.target(
        "a dead worker's message is back within the grace of 100 ms and 50 ms",
        |_| {
            finding(
                return_ms <= 150.0,
                return_ms,
                format!("{} ms at worst", figure(return_ms)),
            )
        },
    );
}

fn start(rules: &str) -> (Server, Client) {
    let server = Server::start();
    let mut client = server.client();
    call!(client, "XGROUP", "CREATE", KEY, GROUP, 0, "MKSTREAM");
    client.run(format!("STREAM.POLICY SET {KEY} {GROUP} {rules}"));
    wait_until_quiet(&mut client);
    (server, client)
}

/// The median percent by which `rule` raises the server's CPU time for a turn, over `RETRY` alone.
fn rise(rule: &str, turn: impl Fn(&mut Client) -> Duration) -> f64 {
    let of_a_pair = |_| {
        let mut sides = [RETRY.into(), format!("{RETRY} {rule}")].map(|rules| start(&rules));
        [(); TURNS].map(|()| {
            let [without, with] = sides.each_mut().map(|(_, client)| turn(client));
            (with.div_duration_f64(without) - 1.0) * 100.0
        })
    };
    let mut rises = Vec::from_iter((0..PAIRS).flat_map(of_a_pair));
    rises.sort_by(f64::total_cmp);
    rises[rises.len() / 2]
}

fn add(client: &mut Client, key: &str) -> Duration {
    let before = client.cpu();
    client.pipeline(vec![
        cmd!("XADD", key, "*", "body", "x".repeat(100));
        COMMANDS_IN_A_TURN
    ]);
    (client.cpu() - before).main_thread
}

fn read(block_ms: u64) -> String {
    format!("XREADGROUP GROUP {GROUP} reader COUNT 1 BLOCK {block_ms} STREAMS {KEY} >")
}

fn read_and_acknowledge(client: &mut Client) -> Duration {
    add(client, KEY);
    let before = client.cpu();
    for _ in 0..COMMANDS_IN_A_TURN {
        let reply = client.run(read(0));
        call!(client, "XACK", KEY, GROUP, &reply[0][1][0][0]);
    }
    (client.cpu() - before).main_thread
}

/// From the end of an outage until a second message has arrived. The trials end it at different points between two probes.
fn recovery(trial: u32) -> Duration {
    let (_server, mut client) = start("RETRY 200 BREAKER 5 300");
    add(&mut client, KEY);
    (0..5).for_each(|_| _ = client.run(read(0)));
    std::thread::sleep(Duration::from_millis(250));
    client.run(read(0));
    std::thread::sleep(Duration::from_millis(5) + Duration::from_millis(450) * trial / TRIALS);
    let ended = Instant::now();
    let probe = client.run(read(0));
    call!(client, "XACK", KEY, GROUP, &probe[0][1][0][0]);
    client.run(read(0));
    ended.elapsed()
}

fn return_from_a_dead_worker(_: u32) -> Duration {
    let (server, mut client) = start(&format!("{RETRY} DISCONNECT 100"));
    call!(client, "XADD", KEY, "*", "n", 1);
    let mut dying = server.client();
    dying.run(format!("XREADGROUP GROUP {GROUP} dying STREAMS {KEY} >"));
    client.send(read(0));
    let died = Instant::now();
    drop(dying);
    assert!(!client.read().is_nil());
    died.elapsed()
}
