//! Commands that meet a slow deletion of a group or a consumer.
//!
//! A guarded `XGROUP DESTROY` or `DELCONSUMER` takes effect at its start, but its job frees the
//! pending entries page by page. So a command that could see them goes through a stand-in too. Where
//! its answer is known, because the group is as good as gone, it gets that. Otherwise it waits for
//! the job, as natively it would have waited for the server.

use super::Guard;
use super::request::Arguments;
use super::rights::{FilterContext, Redirection};
use super::suspect::Suspect;
use super::table::{is, migrated};
use crate::base::error::Result;
use crate::base::resp::Node;
use crate::base::settings::GUARD_THRESHOLD;
use crate::base::value::Value;
use crate::catalog::Scope;
use crate::host::Host;
use crate::jobs::{Jobs, NativeDeletion};
use crate::native::{ReadSyntax, asks_for_new};
use crate::stream::{Id, Stream};
use std::ffi::CStr;

/// No user can have a group of this name, as it is reserved.
pub const MISSING_GROUP: &[u8] = b"safestream:missing";
/// For the budget of finding a sender: about a millisecond is at stake.
const AT_STAKE_NS: u64 = 1_000_000;

/// What a command can see of a group.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sight {
    /// Only that it exists.
    Existence,
    /// The consumers and the pending entries that the command names.
    Named,
    Everything,
    /// It creates the group, unless that exists.
    Creation,
    /// `XINFO GROUPS`.
    RowOfEach,
    /// `XINFO STREAM`.
    NumberOfGroups,
}

/// A native command that looks at a stream's groups.
pub struct Look<'a> {
    pub native: &'static CStr,
    pub stand_in: &'static str,
    pub is_write: bool,
    args: Arguments<'a>,
    /// Each key's place among `args`, and what the command sees there.
    keys: Vec<(usize, Sight)>,
    /// `None` if it looks at every group.
    group_place: Option<usize>,
    /// False for a read that would block, which it cannot once it has waited, and for `MIGRATE`, which
    /// stalls the server anyway.
    pub may_wait: bool,
}

/// What to do about a command that meets deletions.
pub enum Meeting<'a> {
    /// Run these arguments instead. They name [`MISSING_GROUP`] in the place of `group`.
    GroupIsGone {
        args: Vec<&'a [u8]>,
        group: &'a [u8],
    },
    Answer(Result<Value>),
    /// These jobs must end first.
    After(Vec<String>),
}

impl<'a> Look<'a> {
    pub fn parse(words: &'a [&'a [u8]]) -> Option<Self> {
        use Sight::*;
        let (name, args) = words.split_first()?;
        let verb_is = |verb| args.first().is_some_and(|word| is(word, verb));
        let look = |native, stand_in, is_write, key: usize, has_group: bool, sight| {
            (key + usize::from(has_group) < args.len()).then(|| Self {
                native,
                stand_in,
                is_write,
                args,
                keys: vec![(key, sight)],
                group_place: has_group.then_some(key + 1),
                may_wait: true,
            })
        };
        let xinfo =
            |has_group, sight| look(c"XINFO", "stream.guard.xinfo", false, 1, has_group, sight);
        let xgroup = |sight| look(c"XGROUP", "stream.guard.xgroup", true, 1, true, sight);
        match &name.get(..name.len().min(12))?.to_ascii_uppercase()[..] {
            b"XACK" => look(c"XACK", "stream.guard.xack", true, 0, true, Named),
            b"XACKDEL" => look(c"XACKDEL", "stream.guard.xackdel", true, 0, true, Named),
            b"XNACK" => look(c"XNACK", "stream.guard.xnack", true, 0, true, Named),
            b"XCLAIM" => look(c"XCLAIM", "stream.guard.xclaim", true, 0, true, Named),
            b"XAUTOCLAIM" => look(
                c"XAUTOCLAIM",
                "stream.guard.xautoclaim",
                true,
                0,
                true,
                Everything,
            ),
            b"XPENDING" => look(
                c"XPENDING",
                "stream.guard.xpending",
                false,
                0,
                true,
                Everything,
            ),
            b"COPY" => look(c"COPY", "stream.guard.copy", true, 0, false, Everything),
            b"DUMP" => look(c"DUMP", "stream.guard.dump", false, 0, false, Everything),
            b"XGROUP" if verb_is("CREATE") => xgroup(Creation),
            b"XGROUP" => xgroup(Named),
            b"XINFO" if verb_is("CONSUMERS") => xinfo(true, Everything),
            b"XINFO" if verb_is("GROUPS") => xinfo(false, RowOfEach),
            b"XINFO" if args.len() == 2 => xinfo(false, NumberOfGroups),
            b"XINFO" => xinfo(false, Everything),
            b"MIGRATE" => Some(Self {
                keys: migrated(args)?
                    .iter()
                    .map(|target| (target.place, Everything))
                    .collect(),
                may_wait: false,
                ..look(
                    c"MIGRATE",
                    "stream.guard.migrate",
                    true,
                    2,
                    false,
                    Everything,
                )?
            }),
            b"XREADGROUP" => Self::of_read(args),
            _ => None,
        }
    }

    fn of_read(args: Arguments<'a>) -> Option<Self> {
        let words = (&b""[..], args);
        let read = ReadSyntax::parse(&words).filter(|read| read.has_usual_ids(&words))?;
        // The places of `ReadSyntax` count the command's name.
        let sight = |id: usize| match asks_for_new(args[id - 1]) {
            true if read.options.claim_ms.is_some() => Sight::Everything,
            true => Sight::Existence,
            false => Sight::Named,
        };
        let keys = read.keys.clone().zip(read.ids());
        Some(Self {
            native: c"XREADGROUP",
            stand_in: crate::delivery::READ_COMMAND,
            is_write: true,
            args,
            keys: keys.map(|(key, id)| (key - 1, sight(id))).collect(),
            group_place: Some(read.group - 1),
            may_wait: read.options.block_ms.is_none()
                || read.ids().any(|id| !asks_for_new(args[id - 1])),
        })
    }

    /// The key and the group of an `XGROUP CREATE`.
    pub fn created_group(&self) -> Option<(&'a [u8], &'a [u8])> {
        (self.keys.first()?.1 == Sight::Creation).then(|| (self.args[1], self.args[2]))
    }

    /// The key, the group and the consumer of an `XGROUP DELCONSUMER`.
    pub fn deleted_consumer(&self) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
        match *self.args {
            [verb, key, group, consumer] if self.native == c"XGROUP" && is(verb, "DELCONSUMER") => {
                Some((key, group, consumer))
            }
            _ => None,
        }
    }

    /// Whether the server refuses it over `maxmemory`, although its stand-in's flags allow it.
    pub fn adds_to_group(&self) -> bool {
        let verb = self.args.first().map(|verb| verb.to_ascii_uppercase());
        self.native == c"XGROUP" && verb.is_some_and(|verb| verb.starts_with(b"CREATE"))
    }

    /// What it sees of the deletion's group, if that could tell it from a finished one. `is_held`
    /// says whether the consumer still holds an entry.
    fn sight_of(
        &self,
        deletion: &NativeDeletion,
        is_any_key: bool,
        is_held: &dyn Fn(Id) -> bool,
    ) -> Option<Sight> {
        let is_on_group =
            (self.group_place).is_none_or(|place| self.args[place] == deletion.part.group);
        let names_key = |(place, _): &&(usize, Sight)| {
            let is_its_job = self.native == c"MIGRATE" && self.args[*place] == deletion.state_key;
            is_any_key || self.args[*place] == deletion.place.key || is_its_job
        };
        let is_named = |consumer: &[u8]| {
            let is_doomed =
                |id| (deletion.part.remaining.iter()).any(|ids| ids.contains(&id)) && is_held(id);
            let mut words = self.args.iter().skip(self.group_place.unwrap_or(0) + 1);
            words.any(|word| *word == consumer || Id::parse(word).is_some_and(is_doomed))
        };
        let mut sights = self.keys.iter().filter(names_key).map(|&(_, sight)| sight);
        sights.find(|sight| match (sight, deletion.part.consumer) {
            _ if !is_on_group => false,
            (_, None) | (Sight::Everything | Sight::RowOfEach, _) => true,
            (Sight::Named, Some(consumer)) => is_named(consumer),
            (Sight::Existence | Sight::Creation | Sight::NumberOfGroups, Some(_)) => false,
        })
    }

    /// For a stand-in, in the selected database. `None` if the command can run as it is.
    pub fn meet(&self, host: &dyn Host, jobs: &Jobs) -> Option<Meeting<'a>> {
        let seen = |deletion: &NativeDeletion| {
            let group = Stream::new(host, &deletion.place.key).group(deletion.part.group);
            let is_held = |id| {
                (group.peek(id..=id, 1, deletion.part.consumer, |rows| !rows.is_empty()))
                    .unwrap_or(false)
            };
            (deletion.place.db == host.db()).then(|| self.sight_of(deletion, false, &is_held))?
        };
        let met: Vec<_> = (jobs.native_deletions())
            .filter_map(|deletion| Some((seen(&deletion)?, deletion)))
            .collect();
        let of_groups: Vec<_> = met
            .iter()
            .filter(|(_, it)| it.part.consumer.is_none())
            .collect();
        Some(
            match (met.first()?.0, self.group_place, of_groups.first()) {
                (Sight::RowOfEach | Sight::NumberOfGroups, ..) if of_groups.len() == met.len() => {
                    let gone: Vec<_> = of_groups.iter().map(|(_, it)| it.part.group).collect();
                    Meeting::Answer(self.info_without(host, &gone))
                }
                (_, Some(place), Some((sight, deletion))) if *sight != Sight::Creation => {
                    self.with_missing_group(host, place, &deletion.place.key)
                }
                _ => Meeting::After(met.iter().map(|(_, it)| it.job.to_owned()).collect()),
            },
        )
    }

    fn with_missing_group(&self, host: &dyn Host, place: usize, gone: &[u8]) -> Meeting<'a> {
        let (mut args, group) = (self.args.to_vec(), self.args[place]);
        args[place] = MISSING_GROUP;
        // The error of a read names its first stream that lacks the group.
        let lacks_it = |key: &[u8]| {
            key == gone
                || Stream::new(host, key)
                    .group(group)
                    .require_exists()
                    .is_err()
        };
        if let Some(&(named, _)) = self.keys.iter().find(|&&(key, _)| lacks_it(args[key])) {
            args.swap(self.keys[0].0, named);
        }
        Meeting::GroupIsGone { args, group }
    }

    fn info_without(&self, host: &dyn Host, gone: &[&[u8]]) -> Result<Value> {
        let reply = host.read(c"XINFO", self.args)?;
        let info = reply.reader().any()?;
        if self.keys[0].1 == Sight::RowOfEach {
            let stays = |row: &&Node| {
                !gone
                    .iter()
                    .any(|name| *row.field("name") == Node::Bytes(name))
            };
            return Ok(Value::array(
                info.items().iter().filter(stays).map(|row| as_map(row, 0)),
            ));
        }
        Ok(as_map(&info, gone.len() as i64))
    }
}

fn as_map(fields: &Node, groups_gone: i64) -> Value {
    let pair = |pair: &[Node]| match (pair[0].bytes().unwrap_or_default(), &pair[1]) {
        (name @ b"groups", Node::Integer(groups)) => {
            (name.to_vec(), Value::Integer(groups - groups_gone))
        }
        (name, value) => (name.to_vec(), as_value(value)),
    };
    Value::Map(fields.items().chunks_exact(2).map(pair).collect())
}

fn as_value(node: &Node) -> Value {
    match node {
        Node::Nil => Value::Nil,
        Node::Integer(number) => Value::Integer(*number),
        Node::Bytes(bytes) => Value::from(*bytes),
        Node::Array(items) => Value::array(items.iter().map(as_value)),
    }
}

impl Guard {
    /// The filter's decision: the stand-in for a command that may meet a deletion. `redirected` gives
    /// the words that it would get.
    pub fn detour<'a>(
        &self,
        filtering: &dyn FilterContext,
        jobs: &Jobs,
        words: &'a [&'a [u8]],
        redirected: impl FnOnce(&Look) -> Vec<&'a [u8]>,
    ) -> Option<&'static str> {
        let look = Look::parse(words)?;
        // A queued command may have renamed the stream by the time that this one runs.
        let is_any_key = look.may_wait && self.sizes.may_have_queued_commands();
        let met =
            (jobs.native_deletions()).find(|it| look.sight_of(it, is_any_key, &|_| true).is_some());
        // Its deletion may be stored and not found yet, or begin before a queued command runs.
        let may_meet = look.created_group().is_some_and(|(key, group)| {
            self.sizes.weight(key, Scope::Group(group)).highest() >= GUARD_THRESHOLD.get()
        });
        if met.is_none() && !may_meet {
            return None;
        }
        let status = filtering.status();
        // Redis 6.2 lets a stand-in neither block on keys nor answer a map.
        let is_servable =
            filtering.knows_resp3() || ![c"XREADGROUP", c"XINFO"].contains(&look.native);
        // Over the limit the server may refuse it, by rules that a stand-in can only approach.
        let may_fail =
            look.adds_to_group() && status.over_memory_limit && (!status.evicts || met.is_none());
        if !is_servable || may_fail || status.replica || status.loading {
            return None;
        }
        let at_stake_ns = met.as_ref().map_or(0, |_| AT_STAKE_NS);
        let (suspect, redirected) = (
            Suspect::new(self, filtering, words, at_stake_ns),
            redirected(&look),
        );
        if !suspect.is_well_formed(look.keys.iter().map(|&(place, _)| look.args[place])) {
            return None;
        }
        // Under heavy traffic the sender cannot be found. It is enough then that nobody would lose a right.
        let suits_everyone = || {
            met.is_some()
                && self.users.redirection(filtering, words, &redirected)
                    <= Redirection::MayRewordDenial
                && !suspect.is_surely_denied()
        };
        if suspect.may_run_as(&redirected) || suits_everyone() {
            return Some(look.stand_in);
        }
        suspect.note_unprotected(&met?.place.key, &redirected);
        None
    }
}
