//! Runs operations on fresh servers and measures each in the same way.

use std::ops::RangeInclusive;
use std::thread::sleep;
use std::time::{Duration, Instant};

use testkit::report::{bytes, time};
use testkit::{Client, Latencies, Probe, Server, eventually, eventually_within};

use crate::data::{Fixtures, PATIENCE, settle_in};
use crate::machine::available_memory;
use crate::operations::Operation;
use crate::{attempt, in_parallel};

const IDLE_WINDOW: Duration = Duration::from_millis(400);
const QUIET: Duration = Duration::from_millis(200);
/// What a pending entry takes, from Redis 7.0 to 8.8.
const BYTES_PER_ENTRY: RangeInclusive<u64> = 150..=320;

pub struct Row {
    pub operation: &'static Operation,
    pub entries: u64,
    /// What another client saw meanwhile, and on the same server just before.
    pub seen: Latencies,
    pub idle: Latencies,
    /// Until the operation's last reply.
    pub answered: Duration,
    /// Until the work has ended, in the background too.
    pub wall: Duration,
    /// All of the server's threads, less what the other client cost.
    pub cpu: Duration,
    pub replicated_bytes: u64,
}

impl Row {
    pub fn cpu_ns_per_entry(&self) -> f64 {
        self.cpu.as_nanos() as f64 / self.entries as f64
    }
}

/// Measures each operation once. One that fails has no row.
pub fn all(fixtures: &Fixtures, operations: impl Iterator<Item = &'static Operation>) -> Vec<Row> {
    let mut distinct: Vec<&Operation> = Vec::new();
    for operation in operations {
        if !distinct.contains(&operation) {
            distinct.push(operation);
        }
    }
    let sizes = distinct
        .iter()
        .map(|operation| fixtures.size(operation.data));
    let (largest, available) = (sizes.max().unwrap_or(0), available_memory());
    require_memory(largest);
    // Loading takes most of the time, so two servers load at once where memory allows.
    let fits_twice = 2 * largest * BYTES_PER_ENTRY.end() < available;
    let mut rows = Vec::new();
    for batch in share_servers(&distinct).chunks(if fits_twice { 2 } else { 1 }) {
        let servers = in_parallel(batch, |turns| attempt(|| start(fixtures, turns[0])));
        let loaded: Vec<_> = servers
            .into_iter()
            .zip(batch)
            .filter_map(|(server, turns)| Some((server?, turns)))
            .collect();
        loaded.iter().for_each(|(server, _)| server.freeze());
        for (server, turns) in loaded {
            server.thaw();
            rows.extend(
                turns
                    .iter()
                    .filter_map(|turn| attempt(|| one(fixtures, &server, turn))),
            );
            attempt(|| drop(server));
        }
    }
    rows.sort_by_key(|row| {
        let position = distinct
            .iter()
            .position(|operation| *operation == row.operation);
        (
            row.operation.family,
            row.operation.module.is_some(),
            position,
        )
    });
    rows
}

fn require_memory(entries: u64) {
    let needed = entries * BYTES_PER_ENTRY.start();
    assert!(
        needed < available_memory(),
        "this size needs {} of memory or more: lower PENDING",
        bytes(needed)
    );
}

/// The operations for each server: any that only read, then at most one that uses the data up.
fn share_servers(operations: &[&'static Operation]) -> Vec<Vec<&'static Operation>> {
    let (readers, writers): (Vec<_>, Vec<_>) = operations
        .iter()
        .copied()
        .partition(|operation| operation.family.only_reads());
    let mut servers: Vec<_> = writers.into_iter().map(|writer| vec![writer]).collect();
    for reader in readers.into_iter().rev() {
        let same_setup = |turns: &&mut Vec<&Operation>| {
            (turns[0].data, turns[0].module) == (reader.data, reader.module)
        };
        match servers.iter_mut().rfind(same_setup) {
            Some(turns) => turns.insert(0, reader),
            None => servers.push(vec![reader]),
        }
    }
    servers
}

pub fn start(fixtures: &Fixtures, operation: &Operation) -> Server {
    let setup = fixtures.server(operation.data);
    let server = match operation.module {
        Some(args) => setup.module_args(args).start(),
        None => setup.without_module().start(),
    };
    settle_in(&server, operation.data);
    count_replication(&server);
    wait_until_quiet(&mut server.client());
    server
}

/// Makes the server produce its replication stream, without a replica that would compete for the cores.
///
/// Asking to sync creates the backlog, and leaving before the sync's delay is over spares the fork.
pub fn count_replication(server: &Server) {
    let mut client = server.client();
    client.pipeline([
        "CONFIG SET repl-diskless-sync yes",
        "CONFIG SET repl-diskless-sync-delay 600",
        "CONFIG SET repl-backlog-ttl 0",
        "CONFIG SET repl-backlog-size 16384",
    ]);
    let mut replica = server.client();
    replica.run("REPLCONF capa eof");
    replica.send("PSYNC ? -1");
    eventually("the backlog exists", || {
        client.info("replication").int("repl_backlog_active") == 1
    });
    drop(replica);
    eventually("the replica has left", || {
        client.info("replication").int("connected_slaves") == 0
    });
}

fn one(fixtures: &Fixtures, server: &Server, operation: &'static Operation) -> Row {
    let mut client = server.client().timeout(PATIENCE);
    let size = fixtures.size(operation.data);
    let entries = (operation.prepare)(&mut client, size);

    let (idle, idle_cpu, _) = watch(server, &mut client, |_| sleep(IDLE_WINDOW));
    let before = client.info("replication").int("master_repl_offset");
    let mut answered = Duration::ZERO;
    let (seen, cpu, wall) = watch(server, &mut client, |client| {
        let start = Instant::now();
        (operation.run)(client, size);
        answered = start.elapsed();
        wait_for_background(client);
    });
    let after = client.info("replication").int("master_repl_offset");
    (operation.family.check())(&mut client, size);

    let probe_cpu = idle_cpu.mul_f64(seen.samples.len() as f64 / idle.samples.len() as f64);
    eprintln!(
        "{}: worst PING {}, p99 {}, took {}",
        operation.name,
        time(seen.worst()),
        time(seen.p99()),
        time(wall)
    );
    Row {
        operation,
        entries,
        seen,
        idle,
        answered,
        wall,
        cpu: cpu.saturating_sub(probe_cpu),
        replicated_bytes: (after - before) as u64,
    }
}

/// What another client saw during `work`, the server's CPU time and the wall time.
fn watch(
    server: &Server,
    client: &mut Client,
    work: impl FnOnce(&mut Client),
) -> (Latencies, Duration, Duration) {
    let probe = Probe::start(server);
    let (cpu, start) = (client.cpu(), Instant::now());
    work(client);
    let wall = start.elapsed();
    let cpu = client.cpu() - cpu;
    (probe.finish(), cpu.all_threads, wall)
}

pub fn wait_for_background(client: &mut Client) {
    eventually_within(PATIENCE, "jobs and background freeing have ended", || {
        let jobs = client
            .info("safestream")
            .get("safestream_jobs_running")
            .is_some_and(|jobs| jobs != "0");
        (!jobs && client.info("memory").int("lazyfree_pending_objects") == 0).then_some(())
    });
}

/// Waits out the module's scan of the keyspace after a start, which is no part of any operation.
pub fn wait_until_quiet(client: &mut Client) {
    let mut slices = || {
        client
            .info("safestream")
            .get("safestream_slices")
            .map(String::from)
    };
    eventually_within(PATIENCE, "the module has nothing to do", || {
        let Some(before) = slices() else {
            return Some(());
        };
        sleep(QUIET);
        (slices() == Some(before)).then_some(())
    });
}
