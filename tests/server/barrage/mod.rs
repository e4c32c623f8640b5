//! Generated commands against a live server, also in `MULTI` and Lua: no crash, no hang, no caught
//! panic, no leak, and a replica without the module that agrees.

mod generator;

use generator::{Generator, KEYS};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use testkit::{Client, Command, Reply, Server, call, cmd, eventually, fixture};

use crate::support::callers::login;
use crate::support::circumstances::{Setup, Shape, vary_state};
use crate::support::env::number_from_env;
use crate::support::jobs::JobControl;
use crate::support::memory::await_lazyfree;

const ROUNDS: u64 = 4;
/// What the commands reach depends on timing, so a barrage that has yet to pass goes on this long.
const MOST_ROUNDS: u64 = 30;
const PATHS_TO_REACH: [&str; 4] = [
    "jobs_done",
    "jobs_failed",
    "dead_lettered",
    "guard_protected",
];
const PIPELINE: usize = 50;
/// How many commands a client sends before another takes over, in another state.
const TURN: u64 = 200;
const USERS: [&str; 5] = [
    "~* &* +@all",
    "~* &* +@all",
    "~* &* +@all",
    "~* +@all -del -xack",
    "~a ~{a}dlq +@all",
];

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
fn come_to_rest(client: &mut Client, setup: Setup) {
    for db in 0..setup.databases() {
        call!(client, "SELECT", db);
        client.run("STREAM.TEMPLATE RESUME *");
        for template in client.run("STREAM.TEMPLATE LIST").items() {
            call!(client, "STREAM.TEMPLATE", "DEL", template["name"]);
        }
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
        for key in client
            .state_keys("scheduled")
            .into_iter()
            .chain(client.state_keys("due-times"))
        {
            call!(client, "UNLINK", key);
        }
    }
    eventually("no job or stored key is left", || {
        let has_stored_keys = (0..setup.databases()).any(|db| {
            call!(client, "SELECT", db);
            !client.run("KEYS safestream:*:{[1-9]*").items().is_empty()
        });
        !has_stored_keys && !client.run("STREAM.JOB LIST").items().iter().any(is_active)
    });
}

fn assert_same_streams(primary: &mut Client, replica: &mut Client, setup: Setup) {
    for db in 0..setup.databases() {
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
    // These grow with each command that is used or denied for the first time.
    client.pipeline(["SLOWLOG RESET", "ACL LOG RESET", "CONFIG RESETSTAT"]);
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

/// Over the last two rounds. A leak shows in each of them, and a table that grows to its working
/// size in only one.
fn has_grown(memory: &[[i64; 2]]) -> bool {
    let [.., [own_before, all_before], _, [own, all]] = memory else {
        return true;
    };
    own - own_before >= 64 << 10 || all - all_before >= 512 << 10
}

fn unreached_path(client: &mut Client) -> Option<&'static str> {
    PATHS_TO_REACH
        .into_iter()
        .find(|path| client.stat(path) == 0)
}

fn assert_no_harm(setup: Setup) {
    let (commands, seed) = (
        number_from_env("COMMANDS", 12_000),
        number_from_env("SEED", 1) * 10 + setup as u64,
    );
    let is_memcheck = number_from_env("MEMCHECK", 0) == 1;
    let mut builder = setup
        .configure(Server::builder())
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
    let plain = Server::builder().without_module().config("databases 10000");
    let replica = server.replica_from(plain);
    setup.establish(&server);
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
    let odd_streams = Shape::ALL.map(|shape| shape.stream(400).payload());
    let mut generator = Generator::new(
        seed,
        [&streams[..], &streams, &odd_streams].concat(),
        ids,
        client.has_command("EVAL_RO"),
    );
    let mut random = SmallRng::seed_from_u64(seed);

    let (mut sent, mut refused, mut memory) = (0, 0, Vec::new());
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let meddler = server.client();
        scope.spawn(|| meddle(meddler, &stop));
        let rounds = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for round in 1..=MOST_ROUNDS {
                let mut users: Vec<_> = (USERS.iter().enumerate())
                    .map(|(number, rules)| login(&server, &format!("user{number}"), rules))
                    .collect();
                while sent < commands * round / ROUNDS {
                    let user = &mut users[random.random_range(..USERS.len())];
                    vary_state(user, &mut random);
                    let turn = send(user, &mut generator, TURN);
                    (sent, refused) = (sent + turn.0, refused + turn.1);
                }
                // Their buffers would count as growth.
                drop(users);
                come_to_rest(&mut client, setup);
                replica.catch_up_with(&server);
                assert_same_streams(&mut client, &mut replica.client(), setup);
                memory.push(memory_when_empty(&mut client));
                if round >= ROUNDS && !has_grown(&memory) && unreached_path(&mut client).is_none() {
                    break;
                }
                setup.fill(&mut client);
            }
        }));
        stop.store(true, Relaxed);
        rounds.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });

    println!(
        "{setup:?}, seed {seed}: {sent} commands, {refused} refused; idle memory (module, server) {memory:?}"
    );
    assert_eq!(client.stat("panics"), 0);
    assert_eq!(unreached_path(&mut client), None);
    assert!(!has_grown(&memory), "memory grew: {memory:?}");

    if is_memcheck {
        server.shut_down();
        let report =
            std::fs::read_to_string(server.dir().join("valgrind.log")).expect("valgrind's log");
        println!("{report}");
        assert!(report.contains("ERROR SUMMARY: 0 errors"));
    }
}

#[test]
fn on_a_plain_server() {
    assert_no_harm(Setup::Plain);
}

#[test]
fn on_an_evicting_server() {
    assert_no_harm(Setup::Evicting);
}

#[test]
fn with_many_databases() {
    assert_no_harm(Setup::ManyDatabases);
}

#[test]
fn in_a_cluster() {
    assert_no_harm(Setup::Cluster);
}

#[test]
fn with_a_replica_that_never_acknowledges() {
    assert_no_harm(Setup::OddReplica);
}

#[test]
fn with_io_threads() {
    assert_no_harm(Setup::IoThreads);
}
