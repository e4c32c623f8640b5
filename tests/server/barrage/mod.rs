//! Generated commands against a live server, also in `MULTI` and Lua: no crash, no hang, no caught
//! panic, no leak, and a replica without the module that agrees.

mod generator;

use generator::{Generator, KEYS};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use testkit::{Client, Command, Reply, Server, call, cmd, eventually, fixture};

use crate::support::env::number_from_env;
use crate::support::jobs::JobControl;
use crate::support::memory::await_lazyfree;

const ROUNDS: u64 = 4;
const PIPELINE: usize = 50;

fn is_active(job: &Reply) -> bool {
    ["queued", "running", "paused"].contains(&job["state"].text().as_str())
}

/// Pauses and resumes jobs, and cancels old ones, so that every `WAIT` ends.
fn meddle(mut client: Client, stop: &AtomicBool) {
    for turn in (0..).take_while(|_| !stop.load(Relaxed)) {
        for job in client
            .run("STREAM.JOB LIST")
            .items()
            .iter()
            .filter(|job| is_active(job))
        {
            let verb = if job["elapsed-ms"].int() > 30 {
                "CANCEL"
            } else {
                ["PAUSE", "RESUME"][turn % 2]
            };
            client.ask(cmd!("STREAM.JOB", verb, job["id"]));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Answers how many commands it sent, and how many of those were refused.
fn send(client: &mut Client, generator: &mut Generator, commands: u64) -> (u64, u64) {
    // Valkey 9.1.0, module or not, leaves a half-received command behind a blocking one unread.
    let depth = if client.is_valkey() { 1 } else { PIPELINE };
    let (mut sent, mut refused) = (0, 0);
    while sent < commands {
        let batch: Vec<_> = (0..depth).flat_map(|_| generator.next()).collect();
        for words in &batch {
            client.send(Command(words.clone()));
        }
        for words in &batch {
            let reply = client.read();
            let error = reply.error().unwrap_or_default();
            assert!(
                !error.contains("internal error") && !error.contains("does not understand"),
                "{error}: {words:?}"
            );
            refused += u64::from(!error.is_empty());
        }
        sent += batch.len() as u64;
    }
    (sent, refused)
}

/// Ends everything that writes by itself.
fn come_to_rest(client: &mut Client) {
    for db in 0..2 {
        call!(client, "SELECT", db);
        for policy in client.run("STREAM.POLICY LIST").items() {
            call!(
                client,
                "STREAM.POLICY",
                "DEL",
                policy["key"],
                policy["group"]
            );
        }
        for key in KEYS {
            call!(client, "PERSIST", key);
        }
    }
    eventually("no job or stored key is left", || {
        let has_stored_keys = (0..2).any(|db| {
            call!(client, "SELECT", db);
            !client.run("KEYS safestream:*:{[1-9]*").items().is_empty()
        });
        !has_stored_keys && !client.run("STREAM.JOB LIST").items().iter().any(is_active)
    });
}

fn assert_same_streams(primary: &mut Client, replica: &mut Client) {
    for db in 0..2 {
        call!(primary, "SELECT", db);
        call!(replica, "SELECT", db);
        for key in KEYS {
            let kind = call!(primary, "TYPE", key);
            assert_eq!(kind, call!(replica, "TYPE", key));
            if kind == "stream" {
                assert_eq!(
                    call!(primary, "XRANGE", key, "-", "+"),
                    call!(replica, "XRANGE", key, "-", "+")
                );
            }
        }
    }
}

/// The module's memory and the whole server's, with no data.
fn memory_when_empty(client: &mut Client) -> [i64; 2] {
    client.run("FLUSHALL");
    client.run("SLOWLOG RESET");
    eventually("the monitor has nothing left", || {
        client.stat("groups") == 0
    });
    await_lazyfree(client);
    let memory = client.info("memory");
    let own = client.stat("memory_bytes");
    [
        own,
        memory.int("used_memory")
            - memory.int("mem_clients_normal")
            - memory.int("mem_clients_slaves")
            - memory.int("mem_replication_backlog"),
    ]
}

#[test]
fn generated_commands_do_no_harm() {
    let (commands, seed) = (
        number_from_env("COMMANDS", 20_000),
        number_from_env("SEED", 1),
    );
    let is_memcheck = number_from_env("MEMCHECK", 0) == 1;
    let mut builder = Server::builder()
        .module_args("guard-threshold 200 slice-us 100 monitor-interval-ms 200 job-history 20");
    if is_memcheck {
        // The server's own compressor reads uninitialised memory by design.
        builder = builder.config("rdbcompression no").under(&[
            "valgrind",
            "--child-silent-after-fork=yes",
            "--leak-check=full",
            "--show-leak-kinds=definite",
            "--errors-for-leak-kinds=definite",
            "--log-file=valgrind.log",
        ]);
    }
    let mut server = builder.start();
    let replica = server.plain_replica();
    let mut client = server.client();
    let streams = [300, 1500].map(|pending| {
        fixture::incident(pending).restore(&mut client, format!("seed{pending}"));
        call!(client, "DUMP", format!("seed{pending}"))
            .bytes()
            .to_vec()
    });
    let ids = client
        .run("XREVRANGE seed300 + - COUNT 8")
        .items()
        .iter()
        .map(|entry| entry[0].text())
        .collect();
    let mut generator = Generator::new(seed, streams.into(), ids);

    let (mut sent, mut refused, mut memory) = (0, 0, Vec::new());
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let meddler = server.client();
        scope.spawn(|| meddle(meddler, &stop));
        let rounds = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for _ in 0..ROUNDS {
                let round = send(&mut client, &mut generator, commands / ROUNDS);
                (sent, refused) = (sent + round.0, refused + round.1);
                come_to_rest(&mut client);
                replica.catch_up_with(&server);
                assert_same_streams(&mut client, &mut replica.client());
                memory.push(memory_when_empty(&mut client));
            }
        }));
        stop.store(true, Relaxed);
        rounds.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });

    let info = client.info("safestream");
    println!(
        "seed {seed}: {sent} commands, {refused} refused; idle memory (module, server) {memory:?}"
    );
    assert_eq!(info.int("safestream_panics"), 0);
    for path in [
        "jobs_done",
        "jobs_failed",
        "dead_lettered",
        "guard_protected",
    ] {
        assert!(
            info.int(&format!("safestream_{path}")) > 0,
            "the barrage never reached {path}"
        );
    }
    // The first round is the warm-up: tables and the server's statistics grow to their working size.
    let ([own_before, all_before], [own, all]) = (memory[1], memory[memory.len() - 1]);
    assert!(
        own - own_before < 64 << 10 && all - all_before < 512 << 10,
        "memory grew: {memory:?}"
    );

    if is_memcheck {
        server.shut_down();
        let report =
            std::fs::read_to_string(server.dir().join("valgrind.log")).expect("valgrind's log");
        println!("{report}");
        assert!(report.contains("ERROR SUMMARY: 0 errors"));
    }
}
