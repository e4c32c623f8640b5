//! One connection.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use redis::{Connection, ConnectionLike, Value};

use super::dialer::Login;
use super::{Address, Dialer, Problem, Release, Reply, Request};
use crate::output::note;
use crate::units::unix_ms;

/// As `MODULE LIST` shows it: 0.2.0 brought `STREAM.OVERVIEW` and the paged audit.
const OLDEST_MODULE: u64 = 200;
/// For a command that reads a whole database or queue in slices before it answers.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

/// A transaction that did not run.
pub struct Refused {
    pub place: Option<usize>,
    pub problem: Problem,
}

pub struct Node {
    pub address: Address,
    /// The selected database.
    pub db: u64,
    pub is_replica: bool,
    pub(super) mode: Mode,
    /// `None` if it does not say, as behind some proxies.
    pub release: Option<Release>,
    pub module_version: Option<u64>,
    connection: Connection,
    timeout: Duration,
    /// The quickest round trip so far, which is about what the network takes.
    quickest: Duration,
    /// The slowest since [`Node::take_latency`].
    slowest: Duration,
}

impl Node {
    /// A server with no module, or with one that this program can work with.
    pub fn open(dialer: &Dialer, address: &Address) -> Result<Self, Problem> {
        let node = Self::greet(dialer, address, &dialer.login)?;
        match node.module_version {
            Some(old @ ..OLDEST_MODULE) => Err(Problem::new(
                address,
                format!(
                    "the safestream module is too old: it is {}, and this program needs {} or later",
                    dotted(old),
                    dotted(OLDEST_MODULE)
                ),
            )),
            _ => Ok(node),
        }
    }

    /// Whatever its module.
    pub fn open_any(dialer: &Dialer, address: &Address) -> Result<Self, Problem> {
        Self::greet(dialer, address, &dialer.login)
    }

    pub fn has_module(&self) -> bool {
        self.module_version.is_some()
    }

    /// In that release of Redis. False if the node does not tell its version.
    pub fn has_what_came_in(&self, major: u64, minor: u64) -> bool {
        self.release
            .is_some_and(|release| release.has_what_came_in(major, minor))
    }

    pub fn lacks_module(&self) -> Problem {
        Problem::new(&self.address, "the safestream module is not loaded")
    }

    /// `HELLO` tells the mode, the role and the modules, and needs no right.
    pub(super) fn greet(
        dialer: &Dialer,
        address: &Address,
        login: &Login,
    ) -> Result<Self, Problem> {
        let connection = dialer
            .dial(address)
            .map_err(|error| Problem::lost(address, &error))?;
        let mut node = Self {
            address: address.clone(),
            db: 0,
            is_replica: false,
            mode: Mode::Standalone,
            release: None,
            module_version: None,
            quickest: Duration::MAX,
            slowest: Duration::ZERO,
            connection,
            timeout: dialer.timeout,
        };
        let tls_hint = |mut problem: Problem| {
            if !problem.is_refusal() && !problem.cause.contains("certificate") {
                problem.cause += match (dialer.uses_tls(), problem.cause.contains("in time")) {
                    (true, true) => " (does this port use TLS?)",
                    (true, false) => " (does it need a client's --cert?)",
                    (false, false) => " (does this port need --tls?)",
                    (false, true) => "",
                };
            }
            problem
        };
        let refusal = match login.is_given().then(|| node.log_in(login)) {
            Some(Err(problem)) if !problem.is_refusal() => return Err(tls_hint(problem)),
            outcome => outcome.and_then(Result::err),
        };
        let hello = match node.ask(&Request::new("HELLO 2")) {
            // Some proxies lack it. A cluster must still not be taken for its one node.
            Err(problem) if problem.is_unknown_command() => {
                let is_cluster = node.ask(&Request::new("CLUSTER NODES")).is_ok();
                Reply::of_fields([("mode", is_cluster.then_some("cluster").into())])
            }
            hello => {
                hello.map_err(|problem| refusal.clone().unwrap_or_else(|| tls_hint(problem)))?
            }
        };
        let hello = hello.record();
        node.release = Release::of(hello);
        node.mode = match hello.text("mode").as_deref() {
            Some("cluster") => Mode::Cluster,
            Some("sentinel") => Mode::Sentinel,
            _ => Mode::Standalone,
        };
        // A Sentinel often has no users, and a server may have no password. But a wrong login must
        // not fall back to the rights of the default user.
        let is_wrong = |refusal: &Problem| refusal.code.as_deref() == Some("WRONGPASS");
        if let Some(refusal) =
            refusal.filter(|refusal| node.mode != Mode::Sentinel && is_wrong(refusal))
        {
            return Err(refusal);
        }
        node.is_replica = hello.text("role").as_deref() == Some("replica");
        let mut modules = hello.get("modules").records();
        let module = modules.find(|module| module.text("name").as_deref() == Some("safestream"));
        node.module_version = module.and_then(|module| module.number("ver"));
        Ok(node)
    }

    fn log_in(&mut self, login: &Login) -> Result<Reply, Problem> {
        let password = login.password.clone().unwrap_or_default();
        self.ask(&Request::new("AUTH").words(&login.user).word(password))
    }

    fn reply(&self, value: Value) -> Result<Reply, Problem> {
        match value {
            Value::ServerError(error) => Err(Problem::refused(
                &self.address,
                error.code(),
                error.details().unwrap_or_default(),
            )),
            value => Ok(value.into()),
        }
    }

    pub fn ask(&mut self, request: &Request) -> Result<Reply, Problem> {
        if request.needs_module() && !self.has_module() {
            return Err(self.lacks_module());
        }
        let started = Instant::now();
        let value = self.connection.req_command(&request.0);
        self.note_round_trip(started.elapsed());
        self.reply(value.map_err(|error| Problem::lost(&self.address, &error))?)
    }

    /// `None` if it refuses, as a managed service does with `CONFIG`, or for want of a right.
    pub fn ask_if_allowed(&mut self, request: &Request) -> Result<Option<Reply>, Problem> {
        match self.ask(request) {
            Err(problem) if problem.is_refusal() => Ok(None),
            reply => reply.map(Some),
        }
    }

    pub fn setting(&mut self, name: &str) -> Result<Option<String>, Problem> {
        let reply = self.ask_if_allowed(&Request::new("CONFIG GET").word(name))?;
        Ok(reply.and_then(|reply| reply.item(1).text()))
    }

    pub fn info(&mut self, section: &str, field: &str) -> Result<Option<String>, Problem> {
        let text = self.ask_if_allowed(&Request::new("INFO").word(section))?;
        let text = text.and_then(|reply| reply.text()).unwrap_or_default();
        let value = |line: &str| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned());
        Ok(text.lines().find_map(value))
    }

    /// By the server's clock, which makes the IDs. If it does not tell, by this machine's.
    pub fn now_ms(&mut self) -> Result<u64, Problem> {
        let time = self.ask_if_allowed(&Request::new("TIME"))?;
        let ms = |time: Reply| Some(time.item(0).number()? * 1000 + time.item(1).number()? / 1000);
        Ok(time
            .and_then(ms)
            .unwrap_or_else(|| unix_ms(SystemTime::now())))
    }

    fn note_round_trip(&mut self, took: Duration) {
        (self.quickest, self.slowest) = (self.quickest.min(took), self.slowest.max(took));
    }

    /// The quickest round trip ever, and the slowest since the last call.
    pub fn take_latency(&mut self) -> (Duration, Duration) {
        (self.quickest, std::mem::take(&mut self.slowest))
    }

    /// For a command whose time grows with the data.
    pub fn ask_patiently(&mut self, request: &Request) -> Result<Reply, Problem> {
        self.set_timeout(PATIENCE.max(self.timeout))?;
        let (address, timeout, (answered, waiting)) =
            (self.address.clone(), self.timeout, mpsc::channel::<()>());
        thread::spawn(move || {
            if waiting.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                note(format!(
                    "Still waiting for {address}, which has much to read, is paused, or hangs."
                ));
            }
        });
        let reply = self.ask(request);
        drop(answered);
        self.set_timeout(self.timeout)?;
        reply
    }

    fn set_timeout(&self, timeout: Duration) -> Result<(), Problem> {
        let outcome = self.connection.set_read_timeout(Some(timeout));
        outcome.map_err(|error| Problem::lost(&self.address, &error))
    }

    /// One round trip. The outer error is the connection's, and an inner one a command's.
    pub fn ask_all(
        &mut self,
        requests: &[Request],
    ) -> Result<Vec<Result<Reply, Problem>>, Problem> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let (address, started) = (self.address.clone(), Instant::now());
        let lost = |error| Problem::lost(&address, &error);
        let packed: Vec<u8> = requests
            .iter()
            .flat_map(|request| request.0.get_packed_command())
            .collect();
        self.connection.send_packed_command(&packed).map_err(lost)?;
        let values: Result<Vec<_>, _> = requests
            .iter()
            .map(|_| self.connection.recv_response())
            .collect();
        self.note_round_trip(started.elapsed());
        Ok(values
            .map_err(lost)?
            .into_iter()
            .map(|value| self.reply(value))
            .collect())
    }

    /// The replies of one transaction, in which each command may still have failed. The inner error is
    /// why the server would not run it, with the place of the last command that it refused.
    pub fn transact(&mut self, requests: &[Request]) -> Result<Result<Reply, Refused>, Problem> {
        // This goes alone. If it is refused, the others would otherwise run one by one.
        match self.ask(&Request::new("MULTI")) {
            Err(problem) if problem.is_refusal() => {
                return Ok(Err(Refused {
                    place: None,
                    problem,
                }));
            }
            reply => reply?,
        };
        let queued = self.ask_all(requests)?.into_iter().enumerate();
        let refusal = queued
            .filter_map(|(place, reply)| {
                Some(Refused {
                    place: Some(place),
                    problem: reply.err()?,
                })
            })
            .next_back();
        match (self.ask(&Request::new("EXEC")), refusal) {
            (Ok(replies), _) => Ok(Ok(replies)),
            (Err(problem), _) if !problem.is_refusal() => Err(problem),
            (Err(problem), refusal) => Ok(Err(refusal.unwrap_or(Refused {
                place: None,
                problem,
            }))),
        }
    }

    /// Follows a cursor from `start` back to `start`, while `take` answers true for each item.
    pub fn page_through<E: From<Problem>>(
        &mut self,
        request: &Request,
        start: &str,
        mut take: impl FnMut(&Reply) -> Result<bool, E>,
    ) -> Result<(), E> {
        let mut cursor = start.to_owned();
        loop {
            let page = self.ask(&request.clone().word("CURSOR").word(&cursor))?;
            for item in page.item(1).items() {
                if !take(item)? {
                    return Ok(());
                }
            }
            match page.item(0).text().filter(|next| next != start) {
                Some(next) => cursor = next,
                None => return Ok(()),
            }
        }
    }

    pub fn select(&mut self, db: u64) -> Result<(), Problem> {
        if db != self.db {
            self.ask(&Request::new("SELECT").word(db))?;
            self.db = db;
        }
        Ok(())
    }

    /// The chosen database, or else all that may hold keys.
    pub fn databases(&mut self, chosen: Option<u64>) -> Result<Vec<u64>, Problem> {
        if let Some(db) = chosen {
            return Ok(vec![db]);
        }
        match self.ask(&Request::new("INFO keyspace")) {
            Ok(info) => {
                let info = info.text().unwrap_or_default();
                let numbers = info
                    .lines()
                    .filter_map(|line| line.strip_prefix("db")?.split(':').next()?.parse().ok());
                // An empty server is asked all the same, so that it can say that it is loading or forbids the question.
                Ok([0]
                    .into_iter()
                    .chain(numbers.filter(|&db| db > 0))
                    .collect())
            }
            // `INFO` is in `@dangerous`, which many users lack.
            Err(problem) if problem.is_forbidden() || problem.is_unknown_command() => {
                self.selectable_databases()
            }
            Err(problem) => Err(problem),
        }
    }

    fn selectable_databases(&mut self) -> Result<Vec<u64>, Problem> {
        let mut found = vec![0];
        loop {
            match self.select(found.len() as u64) {
                Ok(()) => found.push(self.db),
                Err(problem) if problem.is_forbidden() && self.mode != Mode::Cluster => {
                    let cause = "forbidden: finding the databases takes INFO or SELECT; grant one, or choose a database with -n";
                    return Err(Problem::new(&self.address, cause));
                }
                Err(problem) if problem.is_refusal() => return Ok(found),
                Err(problem) => return Err(problem),
            }
        }
    }

    /// Such a replica has old data, or none. False if the user may not ask.
    pub fn has_lost_its_primary(&mut self) -> bool {
        self.is_replica
            && (self.info("replication", "master_link_status"))
                .is_ok_and(|link| link.as_deref() == Some("down"))
    }
}

pub fn dotted(version: u64) -> String {
    format!(
        "{}.{}.{}",
        version / 10_000,
        version / 100 % 100,
        version % 100
    )
}
