//! One job of every kind that changes data, each with the state that it must leave.

use testkit::{Client, Command, Reply, Server, call, cmd};

use super::jobs::JobControl;
use super::queue::{SIZE, UNREAD, consumed, id, queue};

/// Trimming is far quicker than acknowledging, so it needs more to outlast a slice.
const TRIMMED: i64 = 10 * SIZE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Key,
    Group,
    Consumer,
    Handover,
    Purge,
    Trim,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub kind: Kind,
    pub key: String,
}

/// Every kind, on keys that start with `prefix`.
pub fn cases(prefix: &str) -> Vec<Case> {
    use Kind::*;
    let case = |kind| Case {
        kind,
        key: format!("{prefix}{kind:?}"),
    };
    [Key, Group, Consumer, Handover, Purge, Trim]
        .map(case)
        .into()
}

impl Case {
    pub fn prepare(&self, client: &mut Client) {
        match self.kind {
            Kind::Trim => consumed(TRIMMED),
            _ => queue(SIZE),
        }
        .restore(client, &self.key);
    }

    pub fn command(&self) -> Command {
        let (name, rest) = match self.kind {
            Kind::Key => ("STREAM.SAFEDEL", ""),
            Kind::Group => ("STREAM.SAFEDEL", "GROUP g"),
            Kind::Consumer => ("STREAM.SAFEDEL", "GROUP g CONSUMER alice"),
            Kind::Handover => ("STREAM.SAFEDEL", "GROUP g CONSUMER alice HANDOVER bob"),
            Kind::Purge => ("STREAM.PURGE", "g MINDELIVERIES 3"),
            Kind::Trim => ("STREAM.TRIM", ""),
        };
        cmd!(Command::from(name), self.key, Command::from(rest))
    }

    pub fn affected(&self) -> i64 {
        match self.kind {
            Kind::Key => SIZE + 4,
            Kind::Group => SIZE,
            Kind::Consumer | Kind::Handover => SIZE / 2,
            Kind::Purge => SIZE * 3 / 5,
            Kind::Trim => TRIMMED,
        }
    }

    /// Checks the data with native commands only.
    pub fn assert_finished(&self, client: &mut Client) {
        let key = &self.key;
        let (length, pending) = match self.kind {
            Kind::Key => return assert_eq!(call!(client, "EXISTS", key), 0),
            Kind::Trim => {
                let left = call!(client, "XRANGE", key, "-", "+", "COUNT", 1);
                return assert_eq!(left[0][0].id(), id(TRIMMED + 1));
            }
            Kind::Group => (SIZE + UNREAD, None),
            Kind::Handover => (SIZE + UNREAD, Some(SIZE)),
            Kind::Consumer | Kind::Purge => (SIZE + UNREAD, Some(SIZE - self.affected())),
        };
        assert_eq!(call!(client, "XLEN", key), length, "{self:?}");
        assert_eq!(client.pending(key, "other"), 4, "{self:?}");
        let Some(pending) = pending else {
            return assert_eq!(client.group_names(key), ["other"]);
        };
        assert_eq!(client.pending(key, "g"), pending, "{self:?}");
        let consumers = call!(client, "XINFO", "CONSUMERS", key, "g");
        let alice_is_gone = matches!(self.kind, Kind::Consumer | Kind::Handover);
        assert_eq!(consumers[0]["name"] == "bob", alice_is_gone, "{self:?}");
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
            let key = &case.key;
            assert!(copy.snapshot(key) == client.snapshot(key), "{case:?}");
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
