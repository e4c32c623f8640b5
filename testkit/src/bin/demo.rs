//! `make demo`: a message outlives its worker, and a breaker rides out an outage. Then the same pending list is deleted in four ways, as
//! another client feels it.

use std::io::{self, IsTerminal, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use testkit::fixture::{self, INCIDENT_GROUP, INCIDENT_LENGTH};
use testkit::report::{bytes, count, figure, size, time};
use testkit::{Client, Latencies, Probe, Reply, Server, ServerBuilder, call};

const KEY: &str = "orders";
const BAR_WIDTH: usize = 40;
const CLEAR_REST: &str = "\x1b[K";

fn main() {
    let pending = size("PENDING", 3_000_000);
    outlive_a_worker();
    ride_out_an_outage();
    heading(&format!(
        "A stream of {INCIDENT_LENGTH} entries, whose consumers read {} and never acknowledged one",
        count(pending)
    ));
    let rdb = fixture::incident(pending).rdb(KEY);
    let setup = Server::builder()
        .rdb(&rdb)
        .start_limit(Duration::from_secs(3600));

    heading("DEL, on a server without the module, while another client sends PING");
    let del = |client: &mut Client| {
        println!("> DEL {KEY}\n(integer) {}", call!(client, "DEL", KEY).int());
    };
    let native = watch(&start(&setup.clone().without_module()), del);

    heading("The same DEL, with the module");
    let server = start(&setup);
    let report = call!(server.client().resp3(), "STREAM.DOCTOR", KEY).text();
    println!("> STREAM.DOCTOR {KEY}\n{}\n", report.trim_end());
    let guarded = watch(&server, del);
    drop(server);

    heading("A rebuild, which keeps the stream and loses only the group");
    let rebuild = format!("STREAM.SAFEDEL {KEY} GROUP {INCIDENT_GROUP} LAZYFREE");
    let rebuilt = watch(&start(&setup), |client| run_job(client, &rebuild));

    heading("A paced deletion, which can be paused and cancelled");
    let paced = watch(&start(&setup), |client| {
        run_job(client, &format!("STREAM.SAFEDEL {KEY}"))
    });

    heading("What the other client saw");
    println!(
        "{:24}{:>12}{:>15}{:>12}{:>14}",
        "", "worst wait", "times shorter", "done in", "memory back"
    );
    for (name, outcome) in [
        ("native DEL", &native),
        ("guarded DEL", &guarded),
        ("rebuild", &rebuilt),
        ("paced STREAM.SAFEDEL", &paced),
    ] {
        let ratio = figure(native.seen.worst().div_duration_f64(outcome.seen.worst()));
        let [worst, done, freed] =
            [outcome.seen.worst(), outcome.done_in, outcome.seen.elapsed].map(time);
        println!("{name:24}{worst:>12}{ratio:>15}{done:>12}{freed:>14}");
    }
    println!(
        "\nDEL's stall grows with the pending list: try make demo PENDING={}",
        pending * 3
    );
}

fn outlive_a_worker() {
    heading("A message outlives its worker");
    let server = Server::start();
    let (mut operator, mut first, mut second) = (server.client(), server.client(), server.client());
    if !operator.is_at_least(7, 0) {
        return println!("This part needs Redis 7.0 or later.");
    }
    let show = |who: &str, client: &mut Client, command: &str| {
        println!("{who:>8}> {command}");
        let started = Instant::now();
        (client.run(command), started.elapsed())
    };
    show("", &mut operator, "XGROUP CREATE orders billing 0 MKSTREAM");
    show(
        "",
        &mut operator,
        "STREAM.POLICY SET orders billing RETRY 1000",
    );
    show("", &mut operator, "XADD orders * item book");
    let read = |worker| format!("XREADGROUP GROUP billing {worker} BLOCK 0 STREAMS orders >");
    let (reply, _) = show("worker-1", &mut first, &read("worker-1"));
    println!(
        "It gets {:?}, and dies before it acknowledges.",
        reply[0][1][0]
    );
    drop(first);
    let (reply, waited) = show("worker-2", &mut second, &read("worker-2"));
    println!(
        "After {} it gets {:?}, with no claim loop.",
        time(waited),
        reply[0][1][0]
    );
    show(
        "worker-2",
        &mut second,
        &format!("XACK orders billing {}", reply[0][1][0][0].text()),
    );
    println!("Pending now: {}.", operator.pending("orders", "billing"));
}

fn ride_out_an_outage() {
    const MESSAGES: usize = 100;
    const OUTAGE: Duration = Duration::from_secs(3);
    heading("The workers' database is down for three seconds");
    let server = Server::start();
    let mut client = server.client();
    if !client.is_at_least(7, 0) {
        return println!("This part needs Redis 7.0 or later.");
    }
    let groups = [("plain", ""), ("guarded", " BREAKER 5 500")];
    for (group, breaker) in groups {
        let policy = format!(
            "STREAM.POLICY SET orders {group} RETRY 200{breaker} DLQ {group}:dlq MAXDELIVERIES 3 RATE 1000"
        );
        println!("> {policy}");
        client.pipeline([format!("XGROUP CREATE orders {group} 0 MKSTREAM"), policy]);
    }
    client.pipeline(["XADD orders * item book"; MESSAGES]);
    println!(
        "Both groups get {MESSAGES} good messages.\n\n{:19}{:40}With BREAKER",
        "", "Without"
    );
    let (started, mut handled) = (Instant::now(), [0; 2]);
    for frame in 1..=8 {
        while started.elapsed() < OUTAGE * frame / 6 {
            for ((group, _), handled) in groups.iter().zip(&mut handled) {
                let reply = client.run(format!(
                    "XREADGROUP GROUP {group} worker COUNT 10 BLOCK 5 STREAMS orders >"
                ));
                if frame > 6 && !reply.is_nil() {
                    let ids: Vec<_> = reply[0][1].items().iter().map(|entry| &entry[0]).collect();
                    *handled += call!(client, "XACK", "orders", *group, ids).int();
                }
            }
        }
        let [plain, guarded] = [0, 1].map(|side| {
            let dead = client.run(format!("XLEN {}:dlq", groups[side].0)).int();
            format!("{:3} handled, {dead:3} dead-lettered", handled[side])
        });
        let breaker = client.run("STREAM.POLICY GET orders guarded")["breaker"].text();
        let database = if frame > 6 { "up" } else { "down" };
        println!(
            "{:4.1} s, {database:9}{plain:40}{guarded}, {breaker}",
            started.elapsed().as_secs_f64()
        );
    }
}

fn heading(text: &str) {
    println!("\n== {text}");
}

fn start(setup: &ServerBuilder) -> Server {
    println!("Loading the stream into a throwaway server ...");
    let server = setup.start();
    println!("The server uses {}.", memory(&mut server.client()));
    server
}

fn memory(client: &mut Client) -> String {
    bytes(client.info("memory").int("used_memory") as u64)
}

struct Outcome {
    /// Until the memory was back.
    seen: Latencies,
    done_in: Duration,
}

fn watch(server: &Server, delete: impl FnOnce(&mut Client)) -> Outcome {
    let mut client = server.client();
    let (probe, started) = (Probe::start(server), Instant::now());
    delete(&mut client);
    let done_in = started.elapsed();
    while client.info("memory").int("lazyfree_pending_objects") > 0 {
        sleep(Duration::from_millis(10));
    }
    let seen = probe.finish();
    println!("The server now uses {}.", memory(&mut client));
    Outcome { seen, done_in }
}

fn run_job(client: &mut Client, command: &str) {
    println!("> {command}");
    let job = client.run(command);
    follow(client, job);
}

/// Draws the job's progress until it ends: in place on a terminal, else a line every few seconds.
fn follow(client: &mut Client, mut job: Reply) {
    let on_terminal = io::stdout().is_terminal();
    for frame in 0.. {
        if job["state"] != "queued" && job["state"] != "running" {
            break;
        }
        if on_terminal {
            print!("{}{CLEAR_REST}\r", progress(&job));
            io::stdout().flush().expect("the terminal is open");
        } else if frame % 30 == 0 {
            println!("{}", progress(&job));
        }
        sleep(Duration::from_millis(100));
        job = call!(client, "STREAM.JOB", "INFO", job["id"]);
    }
    assert!(job["state"] == "done", "the job did not finish: {job:?}");
    println!(
        "{}{}",
        progress(&job),
        if on_terminal { CLEAR_REST } else { "" }
    );
}

fn progress(job: &Reply) -> String {
    let number = |name: &str| (!job[name].is_nil()).then(|| job[name].int() as u64);
    let (done, total) = (
        number("affected").unwrap_or(0),
        number("total").unwrap_or(0),
    );
    let filled = (done as usize * BAR_WIDTH)
        .checked_div(total as usize)
        .unwrap_or(0);
    let bar = "#".repeat(filled.min(BAR_WIDTH));
    let status = match number("eta-ms") {
        Some(ms) if job["state"] != "done" => format!("{} s left", ms.div_ceil(1000)),
        _ => job["state"].text(),
    };
    format!(
        "[{bar:.<BAR_WIDTH$}] {} of {}, {status}",
        count(done),
        count(total)
    )
}
