//! The one table of commands. Each file beside it gives a command's syntax and its handler.
//!
//! [`dispatch`] finds the command and parses its words by its grammar. The handler checks the caller's
//! rights, calls the folder that has the logic, and answers a value, a job's record or a query's result.

mod call;
mod delete;
mod deliver;
mod help;
mod inspect;
mod job;
mod monitor;
mod options;
mod policy;
mod recover;
mod schedule;
mod stand_ins;
mod template;
mod template_pause;

pub use job::script_variant;
pub use stand_ins::{may_carry_password, native_name};

use crate::base::args::Args;
use crate::base::error::{Code, Result, refuse};
use crate::base::grammar::Arg;
use crate::base::text::shown;
use crate::host::{Answer, Caller, Host};
use crate::runtime::Runtime;
use crate::stream::slot;
use call::Call;

/// What a command does to the data, which decides its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Reads the module's own state only.
    Status,
    /// Pauses, resumes or cancels a job. That must work during `CLIENT PAUSE` or with a failing
    /// disk, so it is not flagged as a write. What it has to store waits for the gate.
    Control,
    Read,
    Write,
    /// A write that is refused over `maxmemory`.
    Grow,
}

pub const ADMINISTRATIVE: &str = "admin dangerous slow";

pub struct Command {
    /// Lower case, with a space before a subcommand.
    pub name: &'static str,
    pub summary: &'static str,
    pub complexity: &'static str,
    pub access: Access,
    /// Beyond the read or write category that `access` implies, unless they are [`ADMINISTRATIVE`].
    pub acl_categories: &'static str,
    pub args: &'static [Arg],
    run: fn(&mut Call) -> Result<Answer>,
}

static TABLE: &[&Command] = &[
    &delete::SAFEDEL,
    &delete::PURGE,
    &delete::REAP,
    &delete::TRIM,
    &inspect::PENDINGSTATS,
    &inspect::PENDINGSCAN,
    &inspect::DOCTOR,
    &inspect::AUDIT,
    &deliver::RECEIVE,
    &deliver::EXTEND,
    &deliver::NACK,
    &schedule::SCHEDULE,
    &schedule::UNSCHEDULE,
    &schedule::SCHEDULED,
    &recover::RECLAIM,
    &recover::ADD,
    &recover::SWEEP,
    &recover::LIST,
    &recover::STATS,
    &recover::REDRIVE,
    &recover::DISCARD,
    &help::DLQ_HELP,
    &policy::SET,
    &policy::GET,
    &policy::DEL,
    &policy::LIST,
    &policy::PAUSE,
    &policy::RESUME,
    &help::POLICY_HELP,
    &template::SET,
    &template::DEL,
    &template::LIST,
    &template_pause::PAUSE,
    &template_pause::RESUME,
    &template_pause::PAUSES,
    &help::TEMPLATE_HELP,
    &monitor::METRICS,
    &monitor::OVERVIEW,
    &job::LIST,
    &job::INFO,
    &job::WAIT,
    &job::PAUSE,
    &job::RESUME,
    &job::CANCEL,
    &job::SCRIPT_PAUSE,
    &job::SCRIPT_RESUME,
    &job::SCRIPT_CANCEL,
    &help::JOB_HELP,
    &deliver::READ,
    &help::HELP,
    #[cfg(debug_assertions)]
    &help::FAULT,
];

/// Every command, with the subcommands of each together.
pub fn all() -> impl Iterator<Item = &'static Command> {
    TABLE.iter().copied().chain(stand_ins::all())
}

impl Command {
    /// The command's name, and the subcommand's if it is one.
    pub fn names(&self) -> (&'static str, Option<&'static str>) {
        match self.name.split_once(' ') {
            Some((family, subcommand)) => (family, Some(subcommand)),
            None => (self.name, None),
        }
    }

    pub fn is_script_variant(&self) -> bool {
        self.name.contains(" script-")
    }

    /// How many leading words name the command.
    pub fn name_length(&self) -> usize {
        1 + usize::from(self.names().1.is_some())
    }

    /// As `COMMAND INFO` has it. Required options are not counted, so that leaving one out gets
    /// the parser's error, which names it.
    pub fn arity(&self) -> i32 {
        let required = self
            .args
            .iter()
            .filter(|arg| arg.is_positional() && !arg.optional);
        let fixed = required.clone().filter(|arg| !arg.multiple).count() == self.args.len();
        let least = (self.name_length() + required.count()) as i32;
        if fixed { least } else { -least }
    }
}

pub fn find(words: &[&[u8]]) -> Result<&'static Command> {
    let is = |index: usize, name: &str| {
        words
            .get(index)
            .is_some_and(|word| word.eq_ignore_ascii_case(name.as_bytes()))
    };
    if let Some(command) = (deliver::OF_WORKERS.iter()).find(|command| is(0, command.name)) {
        return Ok(command);
    }
    let mut family = all().filter(|command| is(0, command.names().0)).peekable();
    let Some(name) = family
        .peek()
        .map(|command| command.names().0.to_uppercase())
    else {
        refuse!("unknown command; try STREAM.HELP");
    };
    match (
        family.find(|command| command.names().1.is_none_or(|sub| is(1, sub))),
        words.get(1),
    ) {
        (Some(command), _) => Ok(command),
        (None, Some(word)) => refuse!("unknown subcommand {}. Try {name} HELP.", shown(word)),
        (None, None) => {
            refuse!("wrong number of arguments: the subcommand is missing. Try {name} HELP.")
        }
    }
}

pub fn dispatch(
    host: &dyn Host,
    caller: &dyn Caller,
    runtime: &mut Runtime,
    words: &[&[u8]],
) -> Result<Answer> {
    let command = find(words)?;
    let args = Args::parse(command.args, &words[command.name_length()..])?;
    require_keys_together(host, &args)?;
    // A command can come before the tick that follows a change of the users.
    if runtime.guard.users.may_be_outdated() {
        let may_have_open_transaction =
            !caller.can_wait() || runtime.catalog.sizes.may_have_open_transaction();
        (runtime.guard.users).read_if_due(host, may_have_open_transaction);
    }
    let answer = (command.run)(&mut Call {
        command,
        host,
        caller,
        runtime,
        args,
    })?;
    runtime.has_only_served_a_worker = !matches!(answer, Answer::Later)
        && (deliver::OF_WORKERS.iter()).any(|other| std::ptr::eq(*other, command));
    Ok(answer)
}

/// A cluster routes a module's command by the keys at fixed places alone. This makes its check for
/// the others: one slot, and none of them missing while that slot migrates.
fn require_keys_together(host: &dyn Host, args: &Args) -> Result<()> {
    if !args.has_key_after_keyword() || !host.status().cluster {
        return Ok(());
    }
    let keys: Vec<_> = args.key_places().map(|place| args.words()[place]).collect();
    (keys.windows(2)).try_for_each(|pair| slot::require_same(host, pair[0], pair[1]))?;
    match host.read(c"EXISTS", &keys) {
        Err(error) if error.is(Code::TryAgain) => Err(error),
        _ => Ok(()),
    }
}
