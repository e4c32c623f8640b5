//! Compares the CPU time of two operations that take turns, so that whatever else slows the
//! machine down meanwhile slows both alike.

use std::thread::{self, sleep};
use std::time::Duration;

use testkit::Server;

use crate::data::{Fixtures, PATIENCE};
use crate::in_parallel;
use crate::measure::{self, Row};

/// One turn of each together.
const ROUND: Duration = Duration::from_millis(300);

/// Runs both rows' operations again, and answers the nanoseconds for each entry of each.
pub fn cpu_ns_per_entry(fixtures: &Fixtures, rows: [&Row; 2]) -> [f64; 2] {
    let servers = in_parallel(&rows, |row| measure::start(fixtures, row.operation));
    // Turns as unequal as the wall times, so that both end together.
    let both = rows[0].wall + rows[1].wall;
    let turns = rows.map(|row| ROUND.mul_f64(row.wall.div_duration_f64(both)));
    thread::scope(|scope| {
        let runs = [0, 1].map(|side| {
            let (server, row) = (&servers[side], rows[side]);
            scope.spawn(move || run(fixtures, server, row))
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

fn run(fixtures: &Fixtures, server: &Server, Row { operation, .. }: &Row) -> f64 {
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
