//! One job of every kind that changes data, each with the state that it must leave.

use testkit::fixture::{Entry, Stream};
use testkit::{Client, Command, Id, Reply, Server, call, cmd, eventually};

use super::jobs::JobControl;
use super::queue::{SIZE, UNREAD, consumed, id, queue};

/// Trimming is far quicker than acknowledging, so it needs more to outlast a slice.
const TRIMMED: i64 = 10 * SIZE;
const REDRIVEN: i64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Key,
    Group,
    Consumer,
    Handover,
    Purge,
    Trim,
    Sweep,
    Redrive,
    /// Only its stored cursor keeps this one from sending a record twice.
    RedriveKeep,
}

impl Kind {
    /// In the order of the lines of `version_1.txt`.
    const ALL: [Self; 9] = [
        Self::Key,
        Self::Group,
        Self::Consumer,
        Self::Handover,
        Self::Purge,
        Self::Trim,
        Self::Sweep,
        Self::Redrive,
        Self::RedriveKeep,
    ];
}

#[derive(Clone, Debug)]
pub struct Case {
    pub kind: Kind,
    pub key: String,
}

/// Every kind, on keys that start with `prefix`.
pub fn cases(prefix: &str) -> Vec<Case> {
    let case = |kind| Case {
        kind,
        key: format!("{prefix}{kind:?}"),
    };
    Kind::ALL.map(case).into()
}

/// Dead letters from group `g` of `source`, whose payloads are numbered from 1.
pub fn dead_letters(source: &str) -> Stream {
    let source = source.to_owned();
    Stream::new().entries(REDRIVEN as u64, move |index| {
        let (id, n) = (id(index as i64 + 1), (index + 1).to_string());
        let fields = [
            ("dlq:source", &*source),
            ("dlq:source_id", &id.to_string()),
            ("dlq:group", "g"),
            ("dlq:consumer", "alice"),
            ("dlq:retry_count", "3"),
            ("dlq:last_delivered_ms", "1"),
            ("dlq:reason", "max-deliveries"),
            ("dlq:payload", "intact"),
            ("n", &n),
        ];
        Entry::new(id, fields)
    })
}

/// The field `n` of the entries from `start` on.
fn payloads(client: &mut Client, key: &str, start: Id) -> Vec<i64> {
    let entries = call!(client, "XRANGE", key, start, "+");
    let number = |entry: &Reply| entry[1]["n"].text().parse().expect("a number");
    entries.items().iter().map(number).collect()
}

impl Case {
    pub fn dlq(&self) -> String {
        format!("{}:dlq", self.key)
    }

    pub fn adds_data(&self) -> bool {
        matches!(self.kind, Kind::Sweep | Kind::Redrive | Kind::RedriveKeep)
    }

    /// Replaces the keys that the job works on.
    pub fn prepare(&self, client: &mut Client) {
        call!(client, "DEL", self.key, self.dlq());
        match self.kind {
            Kind::Trim => consumed(TRIMMED),
            _ => queue(SIZE),
        }
        .restore(client, &self.key);
        if matches!(self.kind, Kind::Redrive | Kind::RedriveKeep) {
            dead_letters(&self.key).restore(client, self.dlq());
        }
    }

    pub fn command(&self) -> Command {
        let line = match self.kind {
            Kind::Key => "STREAM.SAFEDEL $",
            Kind::Group => "STREAM.SAFEDEL $ GROUP g",
            Kind::Consumer => "STREAM.SAFEDEL $ GROUP g CONSUMER alice",
            Kind::Handover => "STREAM.SAFEDEL $ GROUP g CONSUMER alice HANDOVER bob",
            Kind::Purge => "STREAM.PURGE $ g MINDELIVERIES 3",
            Kind::Trim => "STREAM.TRIM $",
            Kind::Sweep => "STREAM.DLQ SWEEP $ $:dlq g MAXDELIVERIES 5 IDLE 1000",
            Kind::Redrive => "STREAM.DLQ REDRIVE $:dlq $ g ALL FANOUT FORCE",
            Kind::RedriveKeep => "STREAM.DLQ REDRIVE $:dlq $ g ALL FANOUT FORCE KEEP",
        };
        line.replace('$', &self.key).into()
    }

    pub fn affected(&self) -> i64 {
        match self.kind {
            Kind::Key => SIZE + 4,
            Kind::Group => SIZE,
            Kind::Consumer | Kind::Handover => SIZE / 2,
            Kind::Purge => SIZE * 3 / 5,
            Kind::Trim => TRIMMED,
            Kind::Sweep => SIZE / 5,
            Kind::Redrive | Kind::RedriveKeep => REDRIVEN,
        }
    }

    /// Checks the data with native commands only.
    pub fn assert_finished(&self, client: &mut Client) {
        let key = &self.key;
        let (added, dropped) = match self.kind {
            Kind::Key => return assert_eq!(call!(client, "EXISTS", key), 0),
            Kind::Group => return assert_eq!(client.group_names(key), ["other"]),
            Kind::Trim => {
                let left = call!(client, "XRANGE", key, "-", "+", "COUNT", 1);
                return assert_eq!(left[0][0].id(), id(TRIMMED + 1));
            }
            Kind::Handover => (0, 0),
            Kind::Consumer | Kind::Purge => (0, self.affected()),
            Kind::Sweep => {
                let buried = payloads(client, &self.dlq(), id(0));
                assert!(buried.into_iter().eq((4..=SIZE).step_by(5)), "{self:?}");
                (0, self.affected())
            }
            Kind::Redrive | Kind::RedriveKeep => {
                let sent = payloads(client, key, id(SIZE + UNREAD + 1));
                assert!(sent.into_iter().eq(1..=REDRIVEN), "{self:?}");
                let kept = REDRIVEN * i64::from(self.kind == Kind::RedriveKeep);
                assert_eq!(call!(client, "XLEN", self.dlq()), kept);
                (REDRIVEN, 0)
            }
        };
        assert_eq!(
            call!(client, "XLEN", key),
            SIZE + UNREAD + added,
            "{self:?}"
        );
        assert_eq!(client.pending(key, "other"), 4, "{self:?}");
        assert_eq!(client.pending(key, "g"), SIZE - dropped, "{self:?}");
        let consumers = call!(client, "XINFO", "CONSUMERS", key, "g");
        let alice_is_gone = matches!(self.kind, Kind::Consumer | Kind::Handover);
        assert_eq!(consumers[0]["name"] == "bob", alice_is_gone, "{self:?}");
    }
}

/// A server that has taken data over may have missed a cap, so a redrive waits for readers. These streams have none.
pub fn stand_in_for_readers(client: &mut Client, job: &Reply) {
    if job["waiting-for"] == "readers" {
        call!(client, "XGROUP", "SETID", job["key"], job["group"], "$");
    }
}

/// A job of every kind, under way together.
pub struct Started(pub Vec<(Case, Reply)>);

impl Started {
    /// Each is paused after its first slice.
    pub fn paused(client: &mut Client, prefix: &str) -> Self {
        let start = |case: Case| {
            case.prepare(client);
            let record = client.start_paused(case.command());
            (case, record)
        };
        Self(cases(prefix).into_iter().map(start).collect())
    }

    pub fn records(&self) -> impl Iterator<Item = &Reply> {
        self.0.iter().map(|(_, record)| record)
    }

    /// `STREAM.JOB <verb>` for each job.
    pub fn each(&self, verb: &str) -> Vec<Command> {
        let command = |record: &Reply| cmd!("STREAM.JOB", verb, record["id"]);
        self.records().map(command).collect()
    }

    /// Each is running and has had a turn in the background. The server must be a slow one.
    pub fn running(client: &mut Client, prefix: &str) -> Self {
        let jobs = Self::paused(client, prefix);
        client.pipeline(jobs.each("RESUME"));
        jobs.await_progress(client);
        jobs
    }

    pub fn await_progress(&self, client: &mut Client) {
        for record in client.pipeline(self.each("INFO")) {
            client.await_progress(&record);
        }
    }

    /// Each job must be known here, paused, and no further than after its first slice.
    pub fn assert_still_paused(&self, client: &mut Client) {
        for record in self.records() {
            let found = client.await_field(record, "state", "paused");
            assert_eq!(found["examined"], record["examined"]);
        }
    }

    /// Resumes the jobs, then [`Started::await_done`].
    pub fn finish(&self, client: &mut Client) {
        client.pipeline(self.each("RESUME"));
        self.await_done(client);
    }

    /// Each job must end `done` by itself under its first ID, with every entry counted once.
    pub fn await_done(&self, client: &mut Client) {
        for (case, record) in &self.0 {
            if case.kind == Kind::Redrive {
                eventually("the redrive has ended", || {
                    let job = client.ask(cmd!("STREAM.JOB", "INFO", record["id"]));
                    job.error().is_none() && {
                        stand_in_for_readers(client, &job);
                        job["state"] != "running" && job["state"] != "queued"
                    }
                });
            }
            let ended = client.await_field(record, "state", "done");
            assert_eq!(ended["affected"], case.affected(), "{case:?}");
            assert_eq!(ended["started-by"], record["started-by"]);
        }
        self.assert_finished(client);
    }

    pub fn assert_same_on(&self, replica: &Server, primary: &Server) {
        replica.catch_up_with(primary);
        let (mut copy, mut client) = (replica.client(), primary.client());
        for (case, _) in &self.0 {
            for key in [&case.key, &case.dlq()] {
                assert!(copy.snapshot(key) == client.snapshot(key), "{key}");
            }
        }
        assert_eq!(copy.run("DBSIZE"), client.run("DBSIZE"));
        assert_eq!(copy.info("stats").int("unexpected_error_replies"), 0);
    }

    pub fn assert_finished(&self, client: &mut Client) {
        for (case, _) in &self.0 {
            case.assert_finished(client);
        }
        assert_eq!(client.state_keys("job"), [""; 0]);
        assert_eq!(client.state_keys("trash"), [""; 0]);
    }
}
