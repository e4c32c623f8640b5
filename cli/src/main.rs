//! The `safestream` program. It knows a server only through its commands; docs/program.md is its manual.

mod apply;
mod bytes;
mod check;
mod connect;
mod dlq;
mod doctor;
mod exporter;
mod findings;
mod jobs;
mod native;
mod output;
mod pending;
mod policy;
mod prompt;
mod rules;
mod rules_at_work;
mod schedule;
mod selection;
mod status;
mod suggest;
mod teardown;
mod top;
mod units;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgAction, CommandFactory, Parser, Subcommand};

use connect::{Dialer, Options, Problem};
use output::Output;

/// Watch and look after Redis Streams, with or without the safestream module.
#[derive(Parser)]
#[command(name = "safestream", version, disable_help_flag = true)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// Read "a\x00b" as redis-cli does, so that any name that is shown can be typed
    #[arg(long, global = true, display_order = 100)]
    quoted_input: bool,
    /// Print help
    #[arg(long, global = true, action = ArgAction::Help, display_order = 100)]
    help: Option<bool>,
    #[command(flatten)]
    connection: Options,
}

#[derive(Subcommand)]
enum Command {
    /// List every group on every node, worst first; exit 1 with findings, 2 if a node cannot be asked
    Status(status::Arguments),
    /// Watch rates and findings live, and open a group
    Top(top::Arguments),
    /// Explain what is wrong, and what to do about it
    Doctor(doctor::Arguments),
    /// List, export, redrive and discard dead letters
    #[command(subcommand)]
    Dlq(dlq::Command),
    /// List and cancel scheduled messages
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// List, watch, pause, resume and cancel jobs
    Jobs(jobs::Arguments),
    /// Say whether a site is ready for production, and how to mend each point; exit 1 if not
    Check,
    /// Serve the figures of every primary to Prometheus
    Exporter(exporter::Arguments),
    /// List a group's pending entries, the oldest first
    Pending(pending::Arguments),
    #[command(flatten)]
    Teardown(teardown::Command),
    /// Set the policies and templates of a file on every primary
    Apply(apply::Arguments),
    /// List, show and export policies and templates
    #[command(subcommand)]
    Policy(policy::Command),
    /// Stop the rules of one group or of many, and with --delivery their deliveries too
    Pause(policy::pause::Pause),
    /// End a pause
    Resume(policy::pause::Groups),
    /// Write a man page for each command into a directory
    #[command(hide = true)]
    Manuals { directory: PathBuf },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// How a command ended. Its number is the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Fine = 0,
    /// Findings, a job that did not end `done`, a missing target, or a "no".
    Trouble = 1,
    /// Bad input, or a node that could not be asked or that refused.
    Failed = 2,
    /// What a shell reports for a command that Ctrl-C has ended.
    Interrupted = 130,
}

fn run(arguments: Arguments) -> Result<Outcome> {
    let output = Output::new(arguments.json);
    let dialer = || Dialer::new(&arguments.connection);
    match arguments.command {
        Command::Status(status) => status.run(&dialer()?, output),
        Command::Top(top) => top.run(&dialer()?, output),
        Command::Doctor(doctor) => doctor.run(&dialer()?, output),
        Command::Dlq(dlq) => dlq.run(&dialer()?, output),
        Command::Schedule(schedule) => schedule.run(&dialer()?, output),
        Command::Jobs(jobs) => jobs.run(&dialer()?, output),
        Command::Pending(pending) => pending.run(&dialer()?, output),
        Command::Teardown(teardown) => teardown.run(&dialer()?, output),
        Command::Apply(apply) => apply.run(&dialer()?, output),
        Command::Check => check::run(&dialer()?, output),
        Command::Exporter(exporter) => exporter.run(&dialer()?),
        Command::Policy(policy) => policy.run(&dialer()?, output),
        Command::Pause(pause) => pause.run(&dialer()?, output),
        Command::Resume(groups) => groups.resume(&dialer()?, output),
        Command::Manuals { directory } => {
            clap_mangen::generate_to(Arguments::command(), directory)?;
            Ok(Outcome::Fine)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "safestream", &mut script);
            io::Write::write_all(&mut io::stdout(), &script)?;
            Ok(Outcome::Fine)
        }
    }
}

fn report(error: anyhow::Error) -> Outcome {
    let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
    // A reader such as `head` has had enough.
    if cause != Some(ErrorKind::BrokenPipe) {
        output::note(format!("safestream: {error:#}"));
    }
    match error.downcast_ref().is_some_and(Problem::is_missing_target) {
        true => Outcome::Trouble,
        false => Outcome::Failed,
    }
}

fn main() -> ExitCode {
    let outcome = match Arguments::try_parse() {
        Ok(arguments) => run(arguments).unwrap_or_else(report),
        // The message repeats the word that was wrong, which may be a pasted name.
        Err(mistake) if mistake.use_stderr() => {
            output::note(mistake.render().to_string().trim_end());
            Outcome::Failed
        }
        Err(help) => help.exit(),
    };
    ExitCode::from(outcome as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_do_not_clash() {
        Arguments::command().debug_assert();
    }
}
