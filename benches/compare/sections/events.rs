//! Whether commands that concern the whole server take longer with every active group.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use testkit::report::time;
use testkit::{Server, cmd};

use super::Section;
use crate::data::Fixtures;
use crate::report::{Report, finding};

pub const SECTION: Section = Section {
    name: "events",
    about: "INFO, STREAM.METRICS, SWAPDB and a demotion among 2,000 and 100,000 active groups",
    operations: &[],
    judge,
};

/// Both are more than `STREAM.METRICS` shows.
const GROUPS: [usize; 2] = [2000, 100_000];
const BATCH: usize = 1000;
/// The median counts. A server can be demoted only once.
const REPEATS: usize = 5;
const ALLOWED: Duration = Duration::from_millis(5);

/// Each command's name and how long it took, among so many groups.
fn measure(groups: usize) -> [(&'static str, Duration); 4] {
    let server = Server::builder().start();
    let mut client = server.client();
    // A throttle that has counted a delivery keeps its group's state in memory.
    client.run("STREAM.TEMPLATE SET t s:* g RETRY 600000 THROTTLE 9 600000");
    for first in (0..groups).step_by(BATCH) {
        client.pipeline((first..first + BATCH).flat_map(|number| {
            let key = format!("s:{number}");
            [
                cmd!("XGROUP", "CREATE", &key, "g", 0, "MKSTREAM"),
                cmd!("XADD", &key, "*", "n", 1),
                cmd!("XREADGROUP", "GROUP", "g", "c", "STREAMS", &key, ">"),
            ]
        }));
    }
    // Time for a pass of the monitor.
    std::thread::sleep(Duration::from_secs(3));
    let silent = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let port = silent.local_addr().expect("an address").port();
    let commands = [
        ("INFO safestream", cmd!("INFO", "safestream"), REPEATS),
        ("STREAM.METRICS", cmd!("STREAM.METRICS"), REPEATS),
        ("SWAPDB", cmd!("SWAPDB", 0, 1), REPEATS),
        ("a demotion", cmd!("REPLICAOF", "127.0.0.1", port), 1),
    ];
    commands.map(|(name, command, repeats)| {
        let mut times = Vec::from_iter((0..repeats).map(|_| {
            let start = Instant::now();
            client.count_lines(command.clone(), "");
            start.elapsed()
        }));
        times.sort_unstable();
        (name, times[repeats / 2])
    })
}

fn judge(_: &Fixtures, report: &mut Report) {
    let [few, many] = GROUPS.map(measure);
    for ((name, few), (_, many)) in few.into_iter().zip(many) {
        report.target(
            format!("{name} takes under 5 ms longer among 100,000 active groups than among 2,000"),
            |_| {
                finding(
                    many < few + ALLOWED,
                    many,
                    format!("{} and {}", time(many), time(few)),
                )
            },
        );
    }
}
