//! When each schedule needs a turn, and what it does in one.

use super::store::{Schedule, Timing};
use crate::base::due_queue::DueQueue;
use crate::base::error::{Code, Result};
use crate::base::pace::Deadline;
use crate::base::text::{argument, shown};
use crate::base::value::Bytes;
use crate::catalog::{DataId, Databases};
use crate::host::{Db, Host};
use crate::lease::{GroupStates, recreate_bounded};
use crate::stream::Stream;
use crate::work::events::announce_on_stream;
use crate::work::{Effect, Gate};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

const PAGE: u64 = 64;
/// A schedule gets a turn at least this often, so that one that has gone is forgotten.
const LONGEST_REST_MS: u64 = 600_000;
/// One that cannot add its messages tries again after a quarter of the time that it has waited, within these bounds.
const RETRY_MS: (u64, u64) = (5, 250);
/// A shorter wait is not reported.
const REPORTED_AFTER_MS: u64 = 1000;

/// With the name of the schedule's hash.
type ScheduleId = (DataId, Bytes);

/// A schedule that has due messages, and cannot add them.
struct Wait {
    key: Bytes,
    since_ms: u64,
    cause: String,
    is_reported: bool,
}

enum Next {
    Never,
    At(u64),
    /// With the cursor.
    Repair(u64),
    Wait(&'static str),
}

pub struct Schedules {
    databases: Rc<Databases>,
    group_states: Rc<GroupStates>,
    /// By Unix time, each with the cursor of its repair.
    turns: RefCell<DueQueue<ScheduleId, u64, u64>>,
    waits: RefCell<BTreeMap<ScheduleId, Wait>>,
    /// One moment on both clocks. It is taken again and again, because Unix time can jump.
    clocks: Cell<(Instant, u64)>,
}

impl Schedules {
    pub fn new(host: &dyn Host, databases: Rc<Databases>, group_states: Rc<GroupStates>) -> Self {
        Self {
            databases,
            group_states,
            turns: RefCell::default(),
            waits: RefCell::default(),
            clocks: Cell::new((host.now(), host.now_ms())),
        }
    }

    pub fn read_clocks(&self, host: &dyn Host) {
        self.clocks.set((host.now(), host.now_ms()));
    }

    fn id_of(&self, host: &dyn Host, messages: &[u8]) -> ScheduleId {
        (self.databases.id_of(host.db()), messages.to_vec())
    }

    fn wake_by(&self, host: &dyn Host, messages: &[u8], due_ms: u64) {
        self.read_clocks(host);
        let due_ms = due_ms.min(host.now_ms() + LONGEST_REST_MS);
        (self.turns.borrow_mut()).bring_forward(self.id_of(host, messages), due_ms, || 0);
    }

    /// Answers the message's name.
    pub fn add(
        &self,
        stream: Stream,
        name: Option<&[u8]>,
        timing: Timing,
        fields: &[&[u8]],
    ) -> Result<Bytes> {
        let (schedule, now_ms) = (Schedule::of(stream), stream.host.now_ms());
        let due_ms = timing.due_ms(now_ms)?;
        let name = schedule.add(name, due_ms, fields)?;
        self.wake_by(stream.host, &schedule.messages, due_ms);
        Ok(name)
    }

    /// The scan has come across a schedule's hash.
    pub fn found(&self, host: &dyn Host, messages: &[u8]) -> Result<()> {
        Schedule::owner_of(host, messages)?;
        self.wake_by(host, messages, host.now_ms());
        Ok(())
    }

    pub fn due(&self) -> Option<Instant> {
        let (due_ms, (then, then_ms)) = (self.turns.borrow().first_due()?, self.clocks.get());
        Some(then + Duration::from_millis(due_ms.saturating_sub(then_ms)))
    }

    /// One turn.
    pub fn work(&self, host: &dyn Host, gate: &mut Gate, deadline: Deadline) {
        self.read_clocks(host);
        let now_ms = host.now_ms();
        let Some((id, cursor)) = self.turns.borrow_mut().take_due(now_ms) else {
            return;
        };
        let earlier = self.waits.borrow_mut().remove(&id);
        if !self.databases.db_of(id.0).is_some_and(|db| host.select(db)) {
            return;
        }
        // The scan reports one that cannot be read, and finds one again whose slot is on its way here.
        let key = match Schedule::owner_of(host, &id.1) {
            Ok(Some(key)) => key,
            Err(error) if error.is(Code::TryAgain) => {
                return self.wake_by(host, &id.1, now_ms + RETRY_MS.1);
            }
            Ok(None) | Err(_) => return,
        };
        let schedule = Schedule::of(Stream::new(host, &key));
        let cause = match self.turn(&schedule, cursor, gate, deadline) {
            Ok(Next::Never) => return,
            Ok(Next::At(due_ms)) => return self.wake_by(host, &id.1, due_ms.max(now_ms)),
            Ok(Next::Repair(cursor)) => return self.turns.borrow_mut().plan(id, now_ms, cursor),
            Ok(Next::Wait(cause)) => cause.into(),
            Err(error) if error.is(Code::TryAgain) => "migration".into(),
            Err(error) if error.is(Code::WrongType) => "wrong-type".into(),
            Err(error) => error.message().to_owned(),
        };
        let (since_ms, was_reported) =
            earlier.map_or((now_ms, false), |it| (it.since_ms, it.is_reported));
        let waited_ms = now_ms.saturating_sub(since_ms);
        let is_reported = was_reported || waited_ms >= REPORTED_AFTER_MS;
        if is_reported && !was_reported {
            let details = format!("for={}", argument(cause.as_bytes()));
            announce_on_stream(schedule.stream, "schedule-waiting", &details);
        }
        let retry_ms = now_ms + (waited_ms / 4).clamp(RETRY_MS.0, RETRY_MS.1);
        self.turns.borrow_mut().plan(id.clone(), retry_ms, cursor);
        let wait = Wait {
            key,
            since_ms,
            cause,
            is_reported,
        };
        self.waits.borrow_mut().insert(id, wait);
    }

    fn turn(
        &self,
        schedule: &Schedule,
        cursor: u64,
        gate: &mut Gate,
        deadline: Deadline,
    ) -> Result<Next> {
        let (stream, host) = (schedule.stream, schedule.stream.host);
        let next = || Ok(schedule.first_due_ms()?.map_or(Next::Never, Next::At));
        schedule.require_usable()?;
        if !schedule.needs_repair() {
            match next()? {
                Next::At(due_ms) if due_ms <= host.now_ms() => {}
                later => return Ok(later),
            }
        }
        if let Some(hold) = gate.hold(host, Effect::Add) {
            return Ok(Next::Wait(hold));
        }
        if schedule.needs_repair() {
            return schedule.repair(cursor).map(Next::Repair);
        }
        let room = match stream.find()? {
            Some(_) => {
                recreate_bounded(&self.group_states, stream);
                self.group_states.backlog_room(stream, |_| true)?
            }
            // A new stream gets the groups that bound it after its first entry.
            None => 1,
        };
        if room == 0 {
            return Ok(Next::Wait("backlog"));
        }
        schedule.move_due(room.min(PAGE) as usize, deadline)?;
        if schedule.count() == 0 {
            Ok(Next::Never)
        } else {
            next()
        }
    }

    /// The streams of a database whose due messages cannot be added, each with a sentence that says why.
    pub fn waiting_in(
        &self,
        db: Db,
        is_shown: impl Fn(&[u8]) -> bool,
        most: usize,
    ) -> Vec<(Bytes, String)> {
        let (data, waits) = (self.databases.id_of(db), self.waits.borrow());
        let in_db = (waits.range((data, Bytes::new())..)).take_while(|(id, _)| id.0 == data);
        let shown = in_db.filter(|(_, wait)| wait.is_reported && is_shown(&wait.key));
        Vec::from_iter(
            shown
                .take(most)
                .map(|(_, wait)| (wait.key.clone(), wait.explanation())),
        )
    }

    /// The same for one stream.
    pub fn why_waiting(&self, schedule: &Schedule) -> Option<String> {
        let (id, waits) = (
            self.id_of(schedule.stream.host, &schedule.messages),
            self.waits.borrow(),
        );
        waits
            .get(&id)
            .filter(|wait| wait.is_reported)
            .map(Wait::explanation)
    }

    pub fn count_waiting(&self) -> u64 {
        self.waits
            .borrow()
            .values()
            .filter(|wait| wait.is_reported)
            .count() as u64
    }
}

impl Wait {
    fn explanation(&self) -> String {
        let why = match &*self.cause {
            "memory" => "the server is over maxmemory".into(),
            "backlog" => "a group has reached its MAXBACKLOG".into(),
            "wrong-type" => "the key holds another type than a stream".into(),
            "migration" => "the slot is migrating".into(),
            other => format!("the module cannot write ({other})"),
        };
        format!(
            "Messages for {} are due, but {why}. They are kept, and are added in order once that ends.",
            shown(&self.key)
        )
    }
}
