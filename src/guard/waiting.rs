//! Native commands whose callers wait: for a slow deletion to end, or for a search in slices.

use super::Guard;
use super::request::Remedy;
use super::search::{Progress, Search};
use super::table::request_with_remedy;
use super::unfinished::{Look, MISSING_GROUP, Meeting};
use crate::base::error::Code;
use crate::base::pace::Deadline;
use crate::base::value::{Bytes, Value};
use crate::host::{Db, Host, Passing, Waiter};
use crate::jobs::Jobs;
use crate::rules::Templates;
use crate::stream::Stream;
use crate::teardown::Leaving;
use crate::work::{Effect, Gate, Watchlist};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How soon a write that the gate holds back tries again.
const RETRY: Duration = Duration::from_millis(10);

pub struct WaitingCommand {
    db: Db,
    /// With the native name.
    words: Vec<Bytes>,
    waiter: Box<dyn Waiter>,
    /// A job that it waits for.
    after: Option<String>,
    pub search: Option<Search>,
}

impl WaitingCommand {
    pub fn new(db: Db, words: &[&[u8]], waiter: Box<dyn Waiter>) -> Self {
        Self {
            db,
            words: words.iter().map(|word| word.to_vec()).collect(),
            waiter,
            after: None,
            search: None,
        }
    }

    fn is_ready(&self, jobs: &Jobs) -> bool {
        (self.after.as_ref()).is_none_or(|job| jobs.native_deletions().all(|it| it.job != job))
    }

    /// A write runs even if its client has left, as it would have natively.
    fn is_wanted(&self) -> bool {
        let words: Vec<_> = self.words.iter().map(Vec::as_slice).collect();
        !self.waiter.is_gone() || Look::parse(&words).is_some_and(|look| look.is_write)
    }
}

#[derive(Default)]
pub struct WaitingCommands {
    commands: VecDeque<WaitingCommand>,
    rests_until: Option<Instant>,
}

impl WaitingCommands {
    pub fn add(&mut self, command: WaitingCommand) {
        self.commands.push_back(command);
    }

    pub fn count(&self) -> usize {
        self.commands.len()
    }

    /// The same, but for the readers among them whose clients have gone.
    pub fn count_wanted(&mut self) -> usize {
        self.forget_gone_waiters();
        self.count()
    }

    pub fn forget_gone_waiters(&mut self) {
        self.commands.retain(WaitingCommand::is_wanted);
    }

    /// `past` is any moment that has passed.
    pub fn due(&self, jobs: &Jobs, past: Instant) -> Option<Instant> {
        let has_ready = self.commands.iter().any(|command| command.is_ready(jobs));
        has_ready.then(|| self.rests_until.unwrap_or(past))
    }

    /// Gives the first command that is ready its turn. Writes keep the order in which they came.
    pub fn work(&mut self, host: &dyn Host, near: Neighbours, deadline: Deadline) {
        self.rests_until = None;
        let ready = (self.commands.iter()).position(|command| command.is_ready(near.jobs));
        let Some((place, mut command)) =
            ready.and_then(|place| Some((place, self.commands.remove(place)?)))
        else {
            return;
        };
        host.select(command.db);
        let words: Vec<_> = command.words.iter().map(Vec::as_slice).collect();
        let Some(look) = Look::parse(&words) else {
            return;
        };
        if look.is_write && near.gate.hold(host, Effect::Bookkeeping).is_some() {
            if host.status().replica {
                let demoted = "force unblock from blocking operation, instance state changed (master -> replica?)";
                return command.waiter.answer(Err(Code::Unblocked.with(demoted)));
            }
            self.rests_until = Some(host.now() + RETRY);
            return self.commands.insert(place, command);
        }
        let (mut args, mut passing) = (words[1..].to_vec(), Passing::new(look.is_write));
        let answer = match look.meet(host, near.jobs) {
            Some(Meeting::After(jobs)) => {
                command.after = jobs.into_iter().next();
                return self.commands.insert(place, command);
            }
            Some(Meeting::Answer(answer)) => Some(answer),
            Some(Meeting::GroupIsGone {
                args: others,
                group,
            }) => {
                (args, passing.alias) = (others, Some((MISSING_GROUP, group)));
                None
            }
            None => match search(host, &near, &words, &mut command.search, deadline) {
                Progress::More => return self.commands.push_back(command),
                Progress::Answer(rows) => Some(Ok(rows)),
                Progress::GaveUp => look.deleted_consumer().and_then(|(key, group, consumer)| {
                    let group = Stream::new(host, key).group(group);
                    let leaving = Leaving::of(group, near.templates)
                        .filter(|_| group.require_exists().is_ok())?;
                    Some(leaving.delete(consumer).map(Value::from))
                }),
            },
        };
        match answer {
            Some(answer) => command.waiter.answer(answer),
            None => command.waiter.pass_on(look.native, &args, passing),
        }
    }
}

/// The parts of the runtime that a waiting command needs.
pub struct Neighbours<'a> {
    pub guard: &'a Guard,
    pub jobs: &'a Jobs,
    pub gate: &'a mut Gate,
    pub watchlist: &'a Watchlist,
    pub templates: &'a Templates,
}

/// One slice, if `words` are a search. One that first had to wait for a deletion starts here.
fn search(
    host: &dyn Host,
    near: &Neighbours,
    words: &[&[u8]],
    search: &mut Option<Search>,
    deadline: Deadline,
) -> Progress {
    if search.is_none() {
        let request = request_with_remedy(words)
            .filter(|request| matches!(request.command.remedy, Remedy::Search));
        *search = request.and_then(|request| Search::start(host, &near.guard.searches, &request));
    }
    search.as_mut().map_or(Progress::GaveUp, |search| {
        search.watch(host, near.watchlist);
        search.run_until(host, deadline)
    })
}
