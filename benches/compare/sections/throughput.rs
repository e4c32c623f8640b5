//! How much of their throughput busy clients keep during a job.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use testkit::report::count;
use testkit::{Command, Server, call, cmd};

use super::Section;
use crate::attempt;
use crate::data::{Data, Fixtures, GROUP, KEY};
use crate::measure::count_replication;
use crate::operations::recover::{redrive, sweep};
use crate::report::{Report, finding, percent};

pub const SECTION: Section = Section {
    name: "throughput",
    about: "GET clients during each kind of job",
    operations: &[],
    judge,
};

/// Short windows with the job running and paused take turns, so that the machine's drift falls on both.
const WINDOW: Duration = Duration::from_millis(60);
const ROUNDS: usize = 31;
const REQUEST: &[u8] = b"*2\r\n$3\r\nGET\r\n$5\r\nprobe\r\n";
const REPLY: &[u8] = b"$5\r\nvalue\r\n";

/// A name, the connections, and the requests that each has in flight.
const LOADS: [(&str, usize, usize); 2] = [
    ("one closed-loop GET client keeps", 1, 1),
    ("50 pipelined GET clients keep", 50, 16),
];

fn judge(fixtures: &Fixtures, report: &mut Report) {
    let jobs = [
        ("STREAM.SAFEDEL", Data::Failed, cmd!("STREAM.SAFEDEL", KEY)),
        (
            "STREAM.PURGE",
            Data::Failed,
            cmd!("STREAM.PURGE", KEY, GROUP, "ALL"),
        ),
        ("STREAM.DLQ SWEEP", Data::Failed, sweep()),
        ("STREAM.DLQ REDRIVE", Data::DeadLetters, redrive()),
    ];
    for (job, data, command) in jobs {
        let rates = attempt(|| rates(&fixtures.server(data).start(), command));
        for (index, (load, ..)) in LOADS.iter().enumerate() {
            report.target(format!("{job}: {load} 60%"), |_| {
                let Rates { running, paused } = rates?[index];
                let figures = format!(
                    "{} ({} against {} a second)",
                    percent(running / paused),
                    count(running as u64),
                    count(paused as u64)
                );
                finding(running >= 0.6 * paused, figures)
            });
        }
    }
}

#[derive(Clone, Copy)]
struct Rates {
    running: f64,
    paused: f64,
}

/// For each load, the median of the rounds that the job outlasted.
fn rates(server: &Server, command: Command) -> [Rates; LOADS.len()] {
    count_replication(server);
    let mut client = server.client();
    client.run("SET probe value");
    let mut loads = LOADS.map(|(_, connections, depth)| Load::connect(server, connections, depth));
    let job = client.run(command);
    let mut rounds = Vec::new();
    while rounds.len() < ROUNDS {
        let running = loads.each_mut().map(Load::rate);
        client.ask(cmd!("STREAM.JOB", "PAUSE", job["id"]));
        if call!(client, "STREAM.JOB", "INFO", job["id"])["state"] != "paused" {
            break;
        }
        rounds.push((running, loads.each_mut().map(Load::rate)));
        call!(client, "STREAM.JOB", "RESUME", job["id"]);
    }
    assert!(
        !rounds.is_empty(),
        "the job ended too soon to measure: raise PENDING"
    );
    std::array::from_fn(|load| {
        let kept = |(running, paused): &([f64; 2], [f64; 2])| running[load] / paused[load];
        rounds.sort_by(|one, other| kept(one).total_cmp(&kept(other)));
        let (running, paused) = rounds[rounds.len() / 2];
        Rates {
            running: running[load],
            paused: paused[load],
        }
    })
}

/// Raw sockets, so that the server and not the client sets the pace.
struct Load {
    sockets: Vec<TcpStream>,
    depth: usize,
}

impl Load {
    fn connect(server: &Server, connections: usize, depth: usize) -> Self {
        let connect =
            |_| TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).expect("a connection");
        Self {
            sockets: (0..connections).map(connect).collect(),
            depth,
        }
    }

    /// Replies a second over one window.
    fn rate(&mut self) -> f64 {
        let (requests, expected) = (REQUEST.repeat(self.depth), REPLY.repeat(self.depth));
        let send = |socket: &mut TcpStream| socket.write_all(&requests).expect("the server reads");
        let mut replies = expected.clone();
        let (start, mut answered) = (Instant::now(), 0);
        self.sockets.iter_mut().for_each(send);
        loop {
            let last_turn = start.elapsed() >= WINDOW;
            for socket in &mut self.sockets {
                socket.read_exact(&mut replies).expect("the server answers");
                assert_eq!(replies, expected);
                answered += self.depth;
                if !last_turn {
                    send(socket);
                }
            }
            if last_turn {
                return answered as f64 / start.elapsed().as_secs_f64();
            }
        }
    }
}
