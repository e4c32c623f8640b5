//! The last step of a stand-in: the native command, with what a rule adds to it.

use super::claims::Claim;
use super::trimming::{ClientTrim, RulesOf};
use crate::base::error::Result;
use crate::base::text::parse_integer;
use crate::base::value::Value;
use crate::catalog::{Native, Words};
use crate::host::{Answer, Caller, Host, Passing};
use crate::lease::{GroupStates, TrimSyntax};
use crate::stream::{Group, Id, Stream};
use crate::teardown::Leaving;
use std::ffi::CStr;

pub struct RuledCommands<'a> {
    pub host: &'a dyn Host,
    pub caller: &'a dyn Caller,
    pub group_states: &'a GroupStates,
    pub rules_of: &'a RulesOf<'a>,
}

impl RuledCommands<'_> {
    pub fn run(&self, native: &CStr, args: &[&[u8]], is_write: bool) -> Result<Answer> {
        let (host, words) = (self.host, (native.to_bytes(), args));
        let pass_on = || self.caller.pass_on(native, args, Passing::new(is_write));
        let under_retry = |group: Group| {
            (self.rules_of)(group)
                .filter(|(_, rules)| rules.retry.is_some() && group.require_exists().is_ok())
        };
        match (Native::of(words.0).filter(|_| !host.status().replica), args) {
            (Some(name @ (Native::Add | Native::Trim)), [key, ..]) => {
                let Some(syntax) = TrimSyntax::parse(&words, name == Native::Add) else {
                    return pass_on();
                };
                let (stream, group_states) = (Stream::new(host, key), self.group_states);
                ClientTrim {
                    stream,
                    syntax,
                    group_states,
                    rules_of: self.rules_of,
                }
                .run(self.caller, native, args)
            }
            (
                Some(name @ (Native::Claim | Native::AutoClaim)),
                [key, group, consumer, min_idle, ids @ ..],
            ) => {
                let group = Stream::new(host, key).group(group);
                let Some((state, rules)) = under_retry(group) else {
                    return pass_on();
                };
                let claim = Claim {
                    group,
                    consumer,
                    rules: &rules,
                    caller: self.caller,
                    args,
                };
                let ids: Option<Vec<_>> = ids.iter().map(|id| Id::parse(id)).collect();
                match (name, parse_integer(min_idle).zip(ids)) {
                    (Native::AutoClaim, _) => claim.by_cursor(),
                    (_, Some((idle_ms, ids))) => claim.by_id(&state, idle_ms.max(0) as u64, &ids),
                    _ => pass_on(),
                }
            }
            (Some(Native::Group), [_, key, group, consumer]) if words.is(1, "DELCONSUMER") => {
                let group = Stream::new(host, key).group(group);
                match under_retry(group).and_then(|(_, rules)| Leaving::under(group, rules)) {
                    Some(leaving) => Ok(Value::from(leaving.delete(consumer)?).into()),
                    None => pass_on(),
                }
            }
            _ => pass_on(),
        }
    }
}
