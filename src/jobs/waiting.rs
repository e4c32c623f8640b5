//! Clients that wait for a job. Their timeouts are kept here, because on 6.2 and 7.0 the
//! server's own can race the answer and lose it.

use super::Record;
use crate::error::Result;
use crate::host::Waiter;
use crate::value::Value;
use std::time::Instant;

/// Turns the record into the waiting client's answer; the second argument is the time.
pub type Report = fn(&Record, u64) -> Result<Value>;

struct Client {
    job: String,
    waiter: Box<dyn Waiter>,
    report: Report,
    until: Option<Instant>,
}

#[derive(Default)]
pub struct Waiting {
    clients: Vec<Client>,
    /// Answers go out from a tick only: a `CLIENT UNBLOCK` between an answer and its delivery
    /// would leave the client without either reply.
    answers: Vec<(Box<dyn Waiter>, Result<Value>)>,
}

impl Waiting {
    pub fn len(&self) -> usize {
        self.clients.len()
    }

    pub fn add(
        &mut self,
        job: &str,
        waiter: Box<dyn Waiter>,
        report: Report,
        until: Option<Instant>,
    ) {
        self.clients.push(Client {
            job: job.to_owned(),
            waiter,
            report,
            until,
        });
    }

    pub fn job_ended(&mut self, record: &Record, now_ms: u64) {
        let ended = self
            .clients
            .extract_if(.., |client| client.job == record.origin.id);
        self.answers
            .extend(ended.map(|client| (client.waiter, (client.report)(record, now_ms))));
    }

    pub fn due(&self) -> Option<Instant> {
        if self.answers.is_empty() {
            self.clients.iter().filter_map(|client| client.until).min()
        } else {
            Some(Instant::now())
        }
    }

    pub fn deliver<'r>(&mut self, now_ms: u64, record_of: impl Fn(&str) -> Option<&'r Record>) {
        let now = Instant::now();
        for client in self
            .clients
            .extract_if(.., |client| client.until.is_some_and(|until| until <= now))
        {
            if let Some(record) = record_of(&client.job) {
                client.waiter.answer((client.report)(record, now_ms));
            }
        }
        for (waiter, answer) in self.answers.drain(..) {
            waiter.answer(answer);
        }
    }

    pub fn forget_gone(&mut self) {
        self.clients.retain(|client| !client.waiter.is_gone());
    }
}
