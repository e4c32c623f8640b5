//! Describes a command to the server, for `COMMAND DOCS`, key positions and ACL categories.

use super::OK;
use crate::base::grammar::{self, Arg, KeyUse, Shape};
use crate::commands::{ADMINISTRATIVE, Access, Command};
use redis_module::raw::{
    self, RedisModuleCommand, RedisModuleCommandArg, RedisModuleCommandInfo,
    RedisModuleCommandKeySpec,
};
use std::ffi::{CString, c_char, c_int};
use std::mem::{size_of, zeroed};
use std::ptr::{null, null_mut};

fn key_flags(usage: KeyUse) -> u32 {
    match usage {
        KeyUse::Route => raw::REDISMODULE_CMD_KEY_RO,
        KeyUse::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
        KeyUse::Remove => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_DELETE,
        KeyUse::Append => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_INSERT,
        KeyUse::ReadWrite => {
            raw::REDISMODULE_CMD_KEY_RW
                | raw::REDISMODULE_CMD_KEY_ACCESS
                | raw::REDISMODULE_CMD_KEY_UPDATE
        }
    }
}

/// A key argument, with its position in the command unless it follows a keyword.
pub struct KeyArg {
    pub arg: &'static Arg,
    usage: KeyUse,
    pub position: Option<c_int>,
}

pub fn key_args(command: &Command) -> Vec<KeyArg> {
    let mut keys: Vec<KeyArg> = Vec::new();
    let is_new_key = |arg: &Arg, keys: &[KeyArg]| {
        matches!(arg.shape, Shape::Key(_)) && keys.iter().all(|key| key.arg.name != arg.name)
    };
    while let Some(arg) = grammar::find(command.args, &|arg| is_new_key(arg, &keys))
        && let Shape::Key(usage) = arg.shape
    {
        let place = command
            .args
            .iter()
            .position(|other| other.is_positional() && other.name == arg.name);
        keys.push(KeyArg {
            arg,
            usage,
            position: place.map(|place| (command.name_length() + place) as c_int),
        });
    }
    keys
}

/// # Safety
/// `handle` is a command of this module, which is loading, and `info` points to live data.
unsafe fn set_info(
    handle: *mut RedisModuleCommand,
    mut info: RedisModuleCommandInfo,
) -> Option<()> {
    let version = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<RedisModuleCommandArg>(),
    };
    info.version = &version;
    info.since = c"0.1.0".as_ptr();
    // SAFETY: the caller's promise; the server copies all of it.
    (!handle.is_null()
        && unsafe { optional_api!(RedisModule_SetCommandInfo)?(handle, &info) } == OK)
        .then_some(())
}

/// # Safety
/// `handle` is a command of this module, which is loading.
pub unsafe fn describe_container(handle: *mut RedisModuleCommand) -> Option<()> {
    let summary = c"A container for subcommands; see its HELP.".as_ptr();
    // SAFETY: the caller's promise. Zeroes are valid for this C structure.
    unsafe {
        set_info(
            handle,
            RedisModuleCommandInfo {
                summary,
                arity: -2,
                ..zeroed()
            },
        )
    }
}

/// # Safety
/// `handle` is a command of this module, which is loading.
pub unsafe fn describe(handle: *mut RedisModuleCommand, command: &Command) -> Option<()> {
    let mut arena = Arena::default();
    // The server would take a consumer or a queue that is named like a keyword for that keyword, and
    // deny its user the word after it. So a key after a keyword is checked by the handler alone.
    let mut keys = key_args(command);
    keys.retain(|key| key.position.is_some());
    let mut specs: Vec<_> = keys.iter().map(key_spec).collect();
    let categories = match command.access {
        _ if command.acl_categories == ADMINISTRATIVE => ADMINISTRATIVE.to_owned(),
        Access::Status => command.acl_categories.to_owned(),
        Access::Read => format!("read {}", command.acl_categories),
        Access::Control | Access::Write | Access::Grow => {
            format!("write {}", command.acl_categories)
        }
    };
    // SAFETY: the caller's promise. Zeroes are valid for these C structures, and end their lists.
    unsafe {
        specs.push(zeroed());
        let info = RedisModuleCommandInfo {
            summary: arena.text(command.summary),
            complexity: arena.text(command.complexity),
            arity: command.arity(),
            key_specs: if keys.is_empty() {
                null_mut()
            } else {
                specs.as_mut_ptr()
            },
            args: arena.args(command.args, &keys),
            ..zeroed()
        };
        set_info(handle, info)?;
        let set_categories = optional_api!(RedisModule_SetCommandACLCategories);
        set_categories
            .is_none_or(|set| set(handle, arena.text(&categories)) == OK)
            .then_some(())
    }
}

fn key_spec(key: &KeyArg) -> RedisModuleCommandKeySpec {
    // SAFETY: zeroes are valid for this C structure.
    let mut spec: RedisModuleCommandKeySpec = unsafe { zeroed() };
    spec.flags = key_flags(key.usage).into();
    spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
    spec.bs.index.pos = key.position.unwrap_or_default();
    spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
    spec.fk.range.lastkey = if key.arg.multiple { -1 } else { 0 };
    spec.fk.range.keystep = 1;
    spec
}

/// Keeps what the C structures point to alive until the server has copied it.
#[derive(Default)]
pub struct Arena {
    texts: Vec<CString>,
    lists: Vec<Vec<RedisModuleCommandArg>>,
}

impl Arena {
    pub fn text(&mut self, text: &str) -> *const c_char {
        self.texts.push(CString::new(text).unwrap_or_default());
        self.texts.last().map_or(null(), |text| text.as_ptr())
    }

    fn args(&mut self, args: &[Arg], keys: &[KeyArg]) -> *mut RedisModuleCommandArg {
        if args.is_empty() {
            return null_mut();
        }
        let mut list: Vec<_> = args.iter().map(|arg| self.arg(arg, keys)).collect();
        // SAFETY: zeroes are valid for this C structure, and end the list.
        list.push(unsafe { zeroed() });
        self.lists.push(list);
        self.lists
            .last_mut()
            .map_or(null_mut(), |list| list.as_mut_ptr())
    }

    fn arg(&mut self, arg: &Arg, keys: &[KeyArg]) -> RedisModuleCommandArg {
        let flag = |set: bool, flag: u32| if set { flag as c_int } else { 0 };
        let is_it = |key: &KeyArg| matches!(arg.shape, Shape::Key(_)) && key.arg.name == arg.name;
        let spec = keys.iter().position(is_it);
        RedisModuleCommandArg {
            name: self.text(&arg.name.to_lowercase()),
            type_: match arg.shape {
                Shape::Key(_) if spec.is_some() => {
                    raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY
                }
                Shape::Key(_) | Shape::Text => {
                    raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING
                }
                Shape::Integer => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
                Shape::Pattern => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PATTERN,
                Shape::Flag => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
                Shape::Block(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK,
                Shape::OneOf(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF,
            },
            key_spec_index: spec.map_or(-1, |index| index as c_int),
            token: arg.token.map_or(null(), |token| self.text(token)),
            summary: null(),
            since: null(),
            flags: flag(arg.optional, raw::REDISMODULE_CMD_ARG_OPTIONAL)
                | flag(arg.multiple, raw::REDISMODULE_CMD_ARG_MULTIPLE),
            deprecated_since: null(),
            subargs: self.args(arg.parts(), keys),
            display_text: null(),
        }
    }
}
