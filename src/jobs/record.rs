//! What `STREAM.JOB` shows of a job, while it runs and after.

use super::{Counts, Method, Origin, Task};
use crate::base::text::shown;
use crate::base::value::{Bytes, Value, record};
use crate::host::access::Need;
use crate::host::{Db, Host};
use std::fmt::Write;
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Picked up from its stored form, and not yet given a turn.
    Queued,
    Running,
    Paused,
    Done,
    Cancelled,
    Failed,
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            State::Queued => "queued",
            State::Running => "running",
            State::Paused => "paused",
            State::Done => "done",
            State::Cancelled => "cancelled",
            State::Failed => "failed",
        }
    }

    pub fn has_ended(self) -> bool {
        matches!(self, State::Done | State::Cancelled | State::Failed)
    }
}

#[derive(Clone, Debug)]
pub struct Record {
    pub origin: Origin,
    pub form: &'static str,
    pub db: Db,
    pub key: Bytes,
    pub group: Option<Bytes>,
    pub needs: Vec<Need>,
    pub state: State,
    pub method: Method,
    pub counts: Counts,
    pub error: Option<String>,
    pub waiting_for: Option<&'static str>,
    pub ended_ms: Option<u64>,
    /// It has ended here, and its stored form will be picked up.
    pub goes_on_elsewhere: bool,
    /// The time and the count at which the job last started to run. `eta-ms` is estimated from
    /// them.
    pace_from: Option<(Instant, u64)>,
}

impl Record {
    pub fn new(origin: Origin, db: Db, task: &dyn Task, counts: Counts) -> Self {
        let subject = task.subject();
        Self {
            origin,
            form: task.form(),
            db,
            key: subject.key.to_vec(),
            group: subject.group.map(<[u8]>::to_vec),
            needs: task.needs(),
            state: State::Queued,
            method: task.method(),
            pace_from: None,
            counts,
            error: None,
            waiting_for: None,
            ended_ms: None,
            goes_on_elsewhere: false,
        }
    }

    pub fn run(&mut self, now: Instant) {
        self.state = State::Running;
        self.pace_from = Some((now, self.counts.examined));
    }

    pub fn kind(&self) -> &'static str {
        self.form.split('-').next().unwrap_or(self.form)
    }

    fn eta_ms(&self, now: Instant) -> Option<u64> {
        match self.state {
            State::Done => Some(0),
            State::Running => {
                let (since, examined_then) = self.pace_from?;
                let left = self.counts.total?.saturating_sub(self.counts.examined);
                let done = self
                    .counts
                    .examined
                    .checked_sub(examined_then)
                    .filter(|&done| done > 0)?;
                Some(
                    ((now - since).as_secs_f64() * 1000.0 * left as f64 / done as f64).ceil()
                        as u64,
                )
            }
            _ => None,
        }
    }

    pub fn elapsed_ms(&self, now_ms: u64) -> u64 {
        self.ended_ms
            .unwrap_or(now_ms)
            .saturating_sub(self.origin.started_ms)
    }

    pub fn to_value(&self, host: &dyn Host) -> Value {
        let causes = self
            .counts
            .skip_causes()
            .map(|(word, count)| (word.into(), count.into()));
        record! {
            "id" => self.origin.id.as_str(),
            "kind" => self.kind(),
            "state" => self.state.word(),
            "db" => u64::from(self.db),
            "key" => &self.key[..],
            "group" => self.group.as_deref(),
            "total" => self.counts.total,
            "examined" => self.counts.examined,
            "affected" => self.counts.affected,
            "elapsed-ms" => self.elapsed_ms(host.now_ms()),
            "eta-ms" => self.eta_ms(host.now()),
            "started-by" => self.origin.started_by.as_str(),
            "error" => self.error.as_deref(),
            "dry-run" => self.origin.dry_run,
            "waiting-for" => self.waiting_for,
            "skipped" => self.counts.skipped,
            "orphans-dropped" => self.counts.orphans_dropped,
            "blocked-by" => self.counts.blocked_by.as_deref(),
            "skipped-because" => Value::Map(causes.collect()),
            "method" => self.method.word(),
            "paced-because" => self.counts.paced_because.as_deref(),
            "warning" => self.counts.warning.as_deref(),
            "scheduled" => self.counts.scheduled,
        }
    }

    /// One line for the server log.
    pub fn log_line(&self, event: &str) -> String {
        let Origin {
            id,
            started_by,
            dry_run,
            ..
        } = &self.origin;
        let mut line = format!("job {id} {event}: {} key {}", self.form, shown(&self.key));
        if let Some(group) = &self.group {
            let _ = write!(line, " group {}", shown(group));
        }
        let dry_run = if *dry_run { " (dry run)" } else { "" };
        let _ = write!(line, " db {}{dry_run}, started by {started_by}", self.db);
        if let Some(ended_ms) = self.ended_ms {
            let (affected, elapsed) = (self.counts.affected, self.elapsed_ms(ended_ms));
            let _ = write!(line, ", {affected} affected in {elapsed} ms");
            if self.method == Method::Rebuild {
                line.push_str(", by a rebuild");
            }
        }
        if let Some(error) = &self.error {
            let _ = write!(line, ": {error}");
        }
        line
    }
}
