//! Clients that wait for a job. The module times them out itself, because on Redis 6.2 and 7.0 the
//! server's timeout can race with the answer and lose it.

use super::{Record, State};
use crate::base::error::{Result, refuse};
use crate::base::settings;
use crate::base::value::Value;
use crate::host::{Host, ServerFault, Waiter};
use crate::work::Replicas;
use std::time::{Duration, Instant};

const REPLICA_POLL: Duration = Duration::from_millis(5);

/// What a waiting client is told.
#[derive(Clone, Copy)]
pub enum Report {
    /// The job's record, however it ends.
    Record,
    /// The reply of the native command that the job stands in for, given the entries affected since
    /// the client began to wait. A pause ends this wait too: the client knows nothing of jobs, and
    /// would hang until somebody resumed it.
    Native(fn(u64) -> Value),
}

impl Report {
    pub fn on(self, record: &Record, affected_before: u64, host: &dyn Host) -> Result<Value> {
        let cause = match (self, record.state) {
            (Report::Record, _) => return Ok(record.to_value(host)),
            (Report::Native(reply), State::Done) => {
                return Ok(reply(record.counts.affected - affected_before));
            }
            (Report::Native(reply), _) if record.goes_on_elsewhere => {
                return Ok(reply(
                    record
                        .counts
                        .total
                        .unwrap_or(0)
                        .saturating_sub(affected_before),
                ));
            }
            (_, State::Paused) => "it was paused; resume or cancel it with STREAM.JOB",
            _ => record.error.as_deref().unwrap_or("it was cancelled"),
        };
        refuse!(
            "this ran as safestream job {}, which stopped after {} entries: {cause}",
            record.origin.id,
            record.counts.affected
        )
    }
}

pub struct WaitingClient {
    pub job: String,
    pub waiter: Box<dyn Waiter>,
    pub report: Report,
    pub affected_before: u64,
    pub until: Option<Instant>,
}

/// What an answer still waits for. On some servers a client's `WAIT` does not cover a job's writes.
/// There the answer is held until the replicas have those writes, so that `WAIT` tells the truth.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    Nothing,
    /// The end of this tick, when the server gives the job's last writes their replication offset.
    TickEnd,
    Offset,
    Replicas {
        offset: u64,
    },
}

struct Answer {
    waiter: Box<dyn Waiter>,
    value: Result<Value>,
    until: Option<Instant>,
    hold: Hold,
}

#[derive(Default)]
pub struct Waiting {
    clients: Vec<WaitingClient>,
    /// Answers are sent only from a tick. If a command sent one, a `CLIENT UNBLOCK` could come
    /// before its delivery, and the client would get no reply at all.
    answers: Vec<Answer>,
    next_delivery: Option<Instant>,
}

impl Waiting {
    pub fn len(&self) -> usize {
        self.clients.len() + self.answers.len()
    }

    pub fn add(&mut self, client: WaitingClient) {
        self.clients.push(client);
    }

    pub fn job_ended(&mut self, host: &dyn Host, record: &Record) {
        let must_hold = host.has_fault(ServerFault::WaitMissesBlockedWrites)
            && !record.origin.dry_run
            && settings::MAX_REPLICA_LAG_BYTES.get() > 0;
        let hold = if must_hold {
            Hold::TickEnd
        } else {
            Hold::Nothing
        };
        self.answer(host, record, hold, |_| true);
    }

    pub fn job_paused(&mut self, host: &dyn Host, record: &Record) {
        self.answer(host, record, Hold::Nothing, |report| {
            matches!(report, Report::Native(_))
        });
    }

    fn answer(&mut self, host: &dyn Host, record: &Record, hold: Hold, wants: fn(Report) -> bool) {
        let is_due =
            |client: &mut WaitingClient| client.job == record.origin.id && wants(client.report);
        for client in self.clients.extract_if(.., is_due) {
            self.answers.push(Answer {
                value: client.report.on(record, client.affected_before, host),
                waiter: client.waiter,
                until: client.until,
                hold,
            });
            self.next_delivery = Some(host.now());
        }
    }

    pub fn due(&self) -> Option<Instant> {
        let timeouts = self.clients.iter().filter_map(|client| client.until);
        timeouts.chain(self.next_delivery).min()
    }

    pub fn deliver<'r>(&mut self, host: &dyn Host, record_of: impl Fn(&str) -> Option<&'r Record>) {
        let now = host.now();
        let has_passed = |until: Option<Instant>| until.is_some_and(|until| until <= now);
        for client in self
            .clients
            .extract_if(.., |client| has_passed(client.until))
        {
            if let Some(record) = record_of(&client.job) {
                client.waiter.answer(Ok(record.to_value(host)));
            }
        }
        if !has_passed(self.next_delivery) {
            return;
        }
        self.update_holds(host);
        let is_free =
            |answer: &mut Answer| answer.hold == Hold::Nothing || has_passed(answer.until);
        for answer in self.answers.extract_if(.., is_free) {
            answer.waiter.answer(answer.value);
        }
        self.next_delivery = (!self.answers.is_empty()).then_some(now + REPLICA_POLL);
    }

    fn update_holds(&mut self, host: &dyn Host) {
        let mut replicas = None;
        for answer in self
            .answers
            .iter_mut()
            .filter(|answer| answer.hold != Hold::Nothing)
        {
            let replicas = replicas.get_or_insert_with(|| Replicas::read(host));
            answer.hold = match answer.hold {
                _ if !replicas.any_lacks(u64::MAX) || host.status().replica => Hold::Nothing,
                Hold::TickEnd => Hold::Offset,
                Hold::Offset => Hold::Replicas {
                    offset: replicas.sent,
                },
                Hold::Replicas { offset } if replicas.any_lacks(offset) => answer.hold,
                Hold::Replicas { .. } | Hold::Nothing => Hold::Nothing,
            };
        }
    }

    pub fn forget_gone(&mut self) {
        self.clients.retain(|client| !client.waiter.is_gone());
        self.answers.retain(|answer| !answer.waiter.is_gone());
    }
}
