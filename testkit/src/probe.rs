//! What another client sees while something happens on the server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Command, Server};

/// The longest stall that a probe sits out.
const PATIENCE: Duration = Duration::from_secs(600);

/// A second client that repeats one command on its own thread and times each reply.
pub struct Probe {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Latencies>>,
}

impl Probe {
    /// Sends `PING` with a short pause after each reply, so that it costs the server little.
    pub fn start(server: &Server) -> Self {
        Self::repeating(server, "PING", Duration::from_micros(500))
    }

    /// Sends `command` again `pause` after each reply. With no pause it measures throughput.
    pub fn repeating(server: &Server, command: impl Into<Command>, pause: Duration) -> Self {
        let command = command.into();
        let mut client = server.client().timeout(PATIENCE);
        client.run(&command);
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let (announce, running) = mpsc::channel();
        let thread = thread::spawn(move || {
            let start = Instant::now();
            announce.send(()).expect("the caller waits");
            let mut samples = Vec::new();
            loop {
                let at = start.elapsed();
                client.run(&command);
                let elapsed = start.elapsed();
                samples.push(Sample {
                    at,
                    latency: elapsed - at,
                });
                if stopped.load(Ordering::Relaxed) {
                    return Latencies { samples, elapsed };
                }
                thread::sleep(pause);
            }
        });
        // A thread that began late could miss a short operation altogether.
        running.recv().expect("the probe runs");
        Self {
            stop,
            thread: Some(thread),
        }
    }

    pub fn finish(mut self) -> Latencies {
        let thread = self.thread.take().expect("a probe finishes once");
        drop(self);
        thread.join().expect("every probe was answered")
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// When the command was sent, from the start of the probe.
    pub at: Duration,
    pub latency: Duration,
}

/// A probe's measurements: at least one sample.
#[derive(Clone, Debug)]
pub struct Latencies {
    pub samples: Vec<Sample>,
    pub elapsed: Duration,
}

impl Latencies {
    pub fn worst(&self) -> Duration {
        self.quantile(1.0)
    }

    pub fn p99(&self) -> Duration {
        self.quantile(0.99)
    }

    pub fn quantile(&self, share: f64) -> Duration {
        let mut latencies: Vec<Duration> =
            self.samples.iter().map(|sample| sample.latency).collect();
        let rank = (share * latencies.len() as f64).ceil() as usize;
        *latencies.select_nth_unstable(rank.max(1) - 1).1
    }

    /// Replies a second.
    pub fn throughput(&self) -> f64 {
        self.samples.len() as f64 / self.elapsed.as_secs_f64()
    }

    /// The worst sample of each `interval` in which one was sent.
    pub fn series(&self, interval: Duration) -> Vec<Sample> {
        let index = |sample: &Sample| sample.at.as_nanos() / interval.as_nanos();
        self.samples
            .chunk_by(|one, next| index(one) == index(next))
            .filter_map(|chunk| chunk.iter().max_by_key(|sample| sample.latency).copied())
            .collect()
    }
}
