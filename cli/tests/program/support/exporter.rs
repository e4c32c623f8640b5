//! A running `safestream exporter`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr};

use testkit::eventually_some;

use super::Program;

pub const EXPORTER: &str = "exporter --listen 127.0.0.1:0 -i 100ms";

pub struct Exporter {
    child: Child,
    pub address: String,
    pub log: BufReader<ChildStderr>,
}

impl Exporter {
    pub fn start(program: Program) -> Self {
        let mut child = program.spawn();
        let (mut log, mut line) = (
            BufReader::new(child.stderr.take().expect("a pipe")),
            String::new(),
        );
        log.read_line(&mut line).expect("a line");
        let address = line
            .split('/')
            .nth(2)
            .unwrap_or_else(|| panic!("{line}"))
            .into();
        Self {
            child,
            address,
            log,
        }
    }

    /// With the headers.
    pub fn get(&self, path: &str) -> String {
        let (mut socket, mut answer) = (
            TcpStream::connect(&self.address).expect("a connection"),
            String::new(),
        );
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").expect("the request is sent");
        socket.read_to_string(&mut answer).expect("an answer");
        answer
    }

    /// Waits until the page is as wanted.
    #[track_caller]
    pub fn page(&self, what: &str, is_wanted: impl Fn(&str) -> bool) -> String {
        eventually_some(what, || {
            let answer = self.get("/metrics");
            Some(answer.split_once("\r\n\r\n")?.1.to_owned()).filter(|page| is_wanted(page))
        })
    }
}

/// Of the series of one metric whose labels include `part`.
pub fn values(page: &str, metric: &str, part: &str) -> Vec<f64> {
    let lines = page
        .lines()
        .filter(|line| line.starts_with(&format!("safestream_{metric}{{")) && line.contains(part));
    lines
        .filter_map(|line| line.rsplit(' ').next()?.parse().ok())
        .collect()
}

impl Drop for Exporter {
    fn drop(&mut self) {
        // These fail only for a program that has ended.
        let _ = (self.child.kill(), self.child.wait());
    }
}
