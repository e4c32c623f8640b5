//! Registers the command table.

use super::OK;
use super::context::Context;
use super::description::{Arena, describe, describe_container, key_args};
use super::dispatch::on_command;
use crate::base::error::{Result, refuse};
use crate::commands::{self, Access, Command};
use crate::host::NativeCommands;
use std::ffi::{CString, c_int};

/// The flags and the key range of one registered name. Redis 6.2 has no subcommands, so there one
/// name covers them all.
struct Traits {
    flags: CString,
    keys: (c_int, c_int, c_int),
}

impl Traits {
    fn of(commands: &[&Command]) -> Self {
        let keys: Vec<_> = commands
            .iter()
            .flat_map(|command| key_args(command))
            .collect();
        // Script variants are not used on Redis 6.2, so they do not count towards a whole family's
        // flags.
        let counts = |command: &&&Command| commands.len() == 1 || !command.is_script_variant();
        let access = match commands
            .iter()
            .filter(counts)
            .map(|command| command.access)
            .max()
        {
            None | Some(Access::Status) => "readonly allow-stale",
            Some(Access::Control) => "",
            Some(Access::Read) => "readonly",
            Some(Access::Grow) if commands.len() == 1 => "write deny-oom",
            // In a family, the handlers that add data check for memory themselves.
            Some(Access::Write | Access::Grow) => "write",
        };
        // Newer servers ask for a command's keys on an I/O thread, where none of this module may
        // run. So wherever a server takes key specifications, they are all that it gets.
        let asks_for_keys = !has_key_specs()
            && (keys.iter())
                .any(|key| key.position.is_none() || key.arg.optional || commands.len() > 1);
        let hidden = if commands
            .iter()
            .any(|command| commands::may_carry_password(command))
        {
            " no-monitor no-slowlog"
        } else {
            ""
        };
        let positions = keys.iter().filter_map(|key| key.position);
        let open_ended = keys.iter().any(|key| key.arg.multiple);
        Self {
            flags: CString::new(
                format!(
                    "{access}{hidden}{}",
                    if asks_for_keys { " getkeys-api" } else { "" }
                )
                .trim(),
            )
            .unwrap_or_default(),
            keys: match (positions.clone().min(), positions.max()) {
                (Some(first), Some(last)) if commands.len() == 1 => {
                    (first, if open_ended { -1 } else { last }, 1)
                }
                _ => (0, 0, 0),
            },
        }
    }
}

/// From Redis 7.0.
fn has_key_specs() -> bool {
    // SAFETY: only reads the pointer.
    unsafe { optional_api!(RedisModule_SetCommandInfo).is_some() }
}

/// To come before [`register_commands`]. Valkey 8.1 can crash as it removes the commands of a load
/// that has failed.
pub fn require_free_names(context: &Context) -> Result<()> {
    let is_taken = |name: &&str| CString::new(*name).is_ok_and(|name| context.has_command(&name));
    match commands::all()
        .map(|command| command.names().0)
        .find(is_taken)
    {
        Some(name) => refuse!("another module has the command {name}"),
        None => Ok(()),
    }
}

pub fn register_commands(context: &Context) -> Result<()> {
    let all: Vec<_> = commands::all().collect();
    for family in all.chunk_by(|a, b| a.names().0 == b.names().0) {
        // SAFETY: the module is loading.
        if unsafe { register_family(context, family) }.is_none() {
            refuse!("the server refused the command {}", family[0].names().0);
        }
    }
    Ok(())
}

/// # Safety
/// The module is loading.
unsafe fn register_family(context: &Context, family: &[&Command]) -> Option<()> {
    let mut arena = Arena::default();
    let (name, subcommand) = family[0].names();
    let name = arena.text(name);
    // SAFETY: the server copies every string, and gives back handles to commands that exist.
    unsafe {
        let (create_subcommand, get) = (
            optional_api!(RedisModule_CreateSubcommand),
            optional_api!(RedisModule_GetCommand),
        );
        let container = create_subcommand.filter(|_| subcommand.is_some());
        let Traits {
            flags,
            keys: (first, last, step),
        } = Traits::of(if container.is_some() { &[] } else { family });
        let (handler, flags) = if container.is_some() {
            (None, c"".as_ptr())
        } else {
            (Some(on_command as _), flags.as_ptr())
        };
        (api!(RedisModule_CreateCommand)(context.raw(), name, handler, flags, first, last, step)
            == OK)
            .then_some(())?;
        let Some(get) = get else {
            return Some(());
        };
        let parent = get(context.raw(), name);
        let Some(create_subcommand) = container else {
            return describe(parent, family[0]);
        };
        describe_container(parent)?;
        for command in family {
            let Traits {
                flags,
                keys: (first, last, step),
            } = Traits::of(&[command]);
            let subcommand = arena.text(command.names().1?);
            (create_subcommand(
                parent,
                subcommand,
                Some(on_command),
                flags.as_ptr(),
                first,
                last,
                step,
            ) == OK)
                .then_some(())?;
            describe(
                get(context.raw(), arena.text(&command.name.replace(' ', "|"))),
                command,
            )?;
        }
    }
    Some(())
}
