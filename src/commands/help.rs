//! `STREAM.HELP`, and the `HELP` of each command that has subcommands.

use super::{Access, Command};
use crate::base::error::Result;
use crate::base::grammar::syntax;
use crate::base::value::Value;
use crate::host::Answer;

const fn help(
    name: &'static str,
    summary: &'static str,
    run: fn(&mut super::Call) -> Result<Answer>,
) -> Command {
    Command {
        name,
        summary,
        complexity: "O(1)",
        access: Access::Status,
        acl_categories: "stream slow",
        args: &[],
        run,
    }
}

const SUBCOMMANDS: &str = "Lists the subcommands.";
pub static HELP: Command = help("stream.help", "Lists every command.", |_| list(""));
pub static DLQ_HELP: Command = help("stream.dlq help", SUBCOMMANDS, |_| list("stream.dlq "));
pub static POLICY_HELP: Command = help("stream.policy help", SUBCOMMANDS, |_| {
    list("stream.policy ")
});
pub static TEMPLATE_HELP: Command = help("stream.template help", SUBCOMMANDS, |_| {
    list("stream.template ")
});
pub static JOB_HELP: Command = help("stream.job help", SUBCOMMANDS, |_| list("stream.job "));

#[cfg(debug_assertions)]
pub static FAULT: Command = Command {
    args: &[crate::base::grammar::text("site")],
    ..help(
        "stream.fault",
        "Debug builds only: makes the named site panic once.",
        |call| {
            crate::base::panics::fault::arm(call.args.bytes("site")?);
            Ok(Value::Status("OK".into()).into())
        },
    )
};

fn list(prefix: &str) -> Result<Answer> {
    let commands = super::all()
        .filter(|command| command.name.starts_with(prefix) && !command.is_script_variant());
    let lines = commands.flat_map(|command| {
        let usage = format!("{} {}", command.name.to_uppercase(), syntax(command.args));
        [
            usage.trim_end().to_owned(),
            format!("    {}", command.summary),
        ]
    });
    Ok(Value::array(lines.map(Value::Status)).into())
}
