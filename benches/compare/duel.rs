//! Compares the CPU time of two operations that take turns, so that whatever else slows the
//! machine down meanwhile slows both alike.

use std::thread::{self, sleep};
use std::time::Duration;

use testkit::Server;

use crate::data::{Fixtures, PATIENCE};
use crate::in_parallel;
use crate::measure;
use crate::operations::Operation;

const SHORTER_TURN: Duration = Duration::from_millis(100);

/// Answers the nanoseconds for each entry of each operation. Their turns are in the proportion of
/// the numbers beside them, which should be that of their wall times, so that both end together.
pub fn cpu_ns_per_entry(fixtures: &Fixtures, sides: [(&Operation, f64); 2]) -> [f64; 2] {
    let sizes = sides.map(|(operation, _)| fixtures.size(operation.data));
    measure::require_memory(sizes.iter().sum());
    let servers = in_parallel(&sides, |(operation, _)| measure::start(fixtures, operation));
    let shorter = sides[0].1.min(sides[1].1);
    let turns = sides.map(|(_, length)| SHORTER_TURN.mul_f64(length / shorter));
    thread::scope(|scope| {
        let runs = [0, 1].map(|side| {
            let (server, (operation, _)) = (&servers[side], sides[side]);
            scope.spawn(move || run(fixtures, server, operation))
        });
        while !runs.iter().all(|run| run.is_finished()) {
            for side in [0, 1].into_iter().filter(|&side| !runs[side].is_finished()) {
                servers[1 - side].freeze();
                sleep(turns[side]);
                servers[1 - side].thaw();
            }
        }
        runs.map(|run| run.join().expect("the operation succeeds"))
    })
}

fn run(fixtures: &Fixtures, server: &Server, operation: &Operation) -> f64 {
    let mut client = server.client().timeout(PATIENCE);
    let size = fixtures.size(operation.data);
    let entries = (operation.prepare)(&mut client, size);
    let before = client.cpu();
    (operation.run)(&mut client, size);
    measure::wait_for_background(&mut client);
    let cpu = (client.cpu() - before).all_threads;
    (operation.family.check())(&mut client, size);
    cpu.as_nanos() as f64 / entries as f64
}
