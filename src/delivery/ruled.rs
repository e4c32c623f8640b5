//! The last step of a stand-in: the native command, with what a rule adds to it.

use super::acknowledging::acknowledge;
use super::admission::admit;
use super::claims::Claim;
use super::look::Leases;
use super::ordered_claims::Narrowed;
use super::ruled_stream::{RuledStream, RulesOf};
use super::trimming::ClientTrim;
use crate::base::error::Result;
use crate::base::text::parse_integer;
use crate::base::value::Value;
use crate::host::{Answer, Caller, Host, Passing};
use crate::lease::{GroupStates, recreate};
use crate::native::{GroupVerb, Request};
use crate::rules::DeliveryRules;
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
        let request = Request::parse(words.0, &words).filter(|_| !host.status().replica);
        match (request, args) {
            (Some(request @ (Request::Add(syntax) | Request::Trim(syntax))), [key, ..]) => {
                let target = RuledStream {
                    stream: Stream::new(host, key),
                    group_states: self.group_states,
                    rules_of: self.rules_of,
                };
                let run = || match syntax {
                    Some(syntax) => ClientTrim { target, syntax }.run(self.caller, native, args),
                    None => pass_on(),
                };
                match request {
                    Request::Add(_) => admit(target, self.caller, run),
                    _ => run(),
                }
            }
            (
                Some(request @ (Request::Claim(_) | Request::AutoClaim)),
                [key, group, consumer, min_idle, _, ..],
            ) => {
                let group = Stream::new(host, key).group(group);
                if matches!(request, Request::AutoClaim) {
                    recreate(self.group_states, group);
                }
                let Some((state, rules)) = under_retry(group) else {
                    return pass_on();
                };
                state.see(consumer, self.caller.connection());
                let narrow = |leases: Leases| match request {
                    Request::AutoClaim => leases.narrow_autoclaim(args),
                    _ => leases.narrow_claim(args),
                };
                let narrowed = Leases::new(&state, group)
                    .filter(|_| rules.keep_order())
                    .map(narrow)
                    .transpose()?;
                let args = &match narrowed {
                    Some(Narrowed::Reply(reply)) => return Ok(reply.into()),
                    Some(Narrowed::Args(ref args)) => args.iter().map(Vec::as_slice).collect(),
                    None => args.to_vec(),
                };
                let claim = Claim {
                    state: &state,
                    group,
                    consumer,
                    rules: &rules,
                    spares_attempts: state.spares_attempts(host),
                    caller: self.caller,
                    args,
                };
                let ids: Option<Vec<_>> = args[4..].iter().map(|id| Id::parse(id)).collect();
                match (request, parse_integer(min_idle).zip(ids)) {
                    (Request::AutoClaim, _) => claim.by_cursor(),
                    (_, Some((idle_ms, ids))) => claim.by_id(idle_ms.max(0) as u64, &ids),
                    _ => self.caller.pass_on(native, args, Passing::new(is_write)),
                }
            }
            (Some(Request::Acknowledge { .. }), [key, group, ..]) => {
                let group = Stream::new(host, key).group(group);
                match under_retry(group) {
                    Some((state, _)) => {
                        acknowledge(self.group_states, &state, group, self.caller, native, args)
                    }
                    None => pass_on(),
                }
            }
            (Some(Request::Group(GroupVerb::DeleteConsumer)), [_, key, group, consumer]) => {
                let group = Stream::new(host, key).group(group);
                match under_retry(group).and_then(|(_, rules)| Leaving::under(group, rules)) {
                    Some(leaving) => Ok(Value::from(leaving.delete(consumer)?).into()),
                    None => pass_on(),
                }
            }
            // A worker that starts after an empty restart would skip what producers have added since.
            (Some(Request::Group(GroupVerb::Create)), [verb, key, group, b"$", options @ ..])
                if options.len() < 2
                    && DeliveryRules::declare(
                        Stream::new(host, key).group(group),
                        &self.group_states.templates,
                    ) == Ok(true) =>
            {
                let args = [&[verb, key, group, &b"0"[..]], options].concat();
                self.caller.pass_on(native, &args, Passing::new(is_write))
            }
            _ => pass_on(),
        }
    }
}
