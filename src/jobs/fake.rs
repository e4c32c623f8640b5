//! A task for the tests of scheduling. Each of its steps takes one slice.

use super::{Flow, Jobs, Purpose, Task, Turn};
use crate::base::clock::ManualClock;
use crate::base::error::Result;
use crate::base::settings;
use crate::host::access::Need;
use crate::host::fake::FakeHost;
use crate::stored::{Fields, Version};
use crate::work::{Effect, Gate, Subject};
use std::time::Duration;

pub struct FakeTask {
    pub key: &'static str,
    pub steps_left: u64,
    pub pause_after_step: Option<Duration>,
    /// With this many steps left or fewer, its progress needs version 2.
    pub needs_version_2_from: u64,
    /// Each step writes this hash, even in a dry run.
    pub writes_to: Option<&'static str>,
    pub clock: &'static ManualClock,
}

impl FakeTask {
    pub fn new(host: &FakeHost, key: &'static str, steps: u64) -> Self {
        Self {
            key,
            steps_left: steps,
            pause_after_step: None,
            needs_version_2_from: 0,
            writes_to: None,
            clock: host.clock,
        }
    }

    /// Starts the job, which also takes its first step. Answers the job's ID.
    pub fn start(self, host: &FakeHost, jobs: &mut Jobs) -> String {
        let started = jobs.start(
            host,
            &mut Gate::default(),
            host,
            Box::new(self),
            Purpose::Ordinary,
        );
        started.unwrap().unwrap().record.origin.id
    }
}

impl Task for FakeTask {
    fn form(&self) -> &'static str {
        "fake"
    }

    fn subject(&self) -> Subject<'_> {
        Subject::key(self.key.as_bytes())
    }

    fn effect(&self) -> Effect {
        Effect::Remove
    }

    fn needs(&self) -> Vec<Need> {
        Vec::new()
    }

    fn progress(&self, fields: &mut Fields) {
        if self.steps_left <= self.needs_version_2_from {
            fields.require_version(Version(2));
        }
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        turn.counts.total = Some(self.steps_left);
        Ok(true)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        self.clock.advance(settings::slice());
        if let Some(key) = self.writes_to {
            turn.host.write(c"HSET", &[key.as_bytes(), b"f", b"v"])?;
        }
        self.steps_left -= 1;
        turn.counts.advance(1, 1);
        Ok(match self.pause_after_step {
            Some(pause) if self.steps_left > 0 => Flow::Wait("rate", pause),
            _ => Flow::done_if(self.steps_left == 0),
        })
    }
}
