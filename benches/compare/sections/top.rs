//! What `safestream top` costs the server that it watches.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;

use testkit::{Server, cmd, eventually, paths};

use super::Section;
use crate::data::{Data, Fixtures, HEALTHY_STREAMS, healthy_key};
use crate::in_parallel;
use crate::measure::{idle_cpu_shares, wait_until_quiet};
use crate::report::{Report, finding, percent};

pub const SECTION: Section = Section {
    name: "top",
    about: "the load that safestream top puts on a server",
    operations: &[],
    judge,
};

fn judge(fixtures: &Fixtures, report: &mut Report) {
    let setups = [(); 2].map(|()| fixtures.server(Data::Keyspace));
    let servers = in_parallel(&setups, |setup| setup.start());
    for server in &servers {
        let mut client = server.client();
        // `XINFO STREAM` answers the last entry, so these are the costly streams.
        let large = (0..HEALTHY_STREAMS)
            .step_by(100)
            .map(|index| cmd!("XADD", healthy_key(index), "*", "f", vec![b'x'; 1 << 20]));
        client.pipeline(large);
        wait_until_quiet(&mut client);
        eventually("the monitor has every group", || {
            client.info("safestream").int("safestream_groups") as u64 == HEALTHY_STREAMS
        });
    }
    let share = added_share(&servers[0], &servers[1]);
    report.target(
        "safestream top takes under 1% of a core with 1,000 groups",
        |_| finding(share < 0.01, share, percent(share)),
    );
}

fn added_share(watched: &Server, alone: &Server) -> f64 {
    let mut command = Command::new(paths::module().with_file_name("safestream"));
    command.args(["top", "--json", "-p", &watched.port().to_string()]);
    let mut top = command
        .stdout(Stdio::piped())
        .spawn()
        .expect("the program starts");
    let mut lines = BufReader::new(top.stdout.take().expect("a pipe"))
        .lines()
        .map_while(Result::ok);
    let first = lines.next().expect("a refresh");
    assert_eq!(first.matches("\"group\":").count() as u64, HEALTHY_STREAMS);
    thread::scope(|scope| {
        let refreshes = scope.spawn(|| lines.count());
        let [with, without] = idle_cpu_shares([watched, alone]);
        top.kill().expect("the program is stopped");
        top.wait().expect("the program ends");
        assert!(refreshes.join().expect("the lines are read") > 5);
        with - without
    })
}
