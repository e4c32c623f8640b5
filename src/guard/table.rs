//! The native commands that the guard takes over, one row each.

use super::Hazard;
use super::hazard::Stall;
use super::idle_scan::{IdleScan, IdleScanArgs};
use super::request::{Arguments, GuardedCommand, Remedy, Request, Target};
use crate::base::error::Result;
use crate::base::settings::GUARD_THRESHOLD;
use crate::base::text::argument;
use crate::base::value::Value;
use crate::catalog::Scope;
use crate::host::{Host, require_commands};
use crate::stream::{GroupInfo, Groups, Stream, cost};
use crate::teardown::{DeleteConsumer, DeleteGroup, Safeguards};
use crate::work::jobs::Rebuilding;
use crate::work::lazyfree;

pub const TABLE: &[GuardedCommand] = &[
    GuardedCommand {
        native: c"DEL",
        title: "DEL",
        stand_in: "stream.guard.del",
        is_write: true,
        parse: parse_keys,
        estimate: estimate_freeing_key,
        remedy: Remedy::AtOnce(delete_in_background),
        advice: |_, key| format!("STREAM.SAFEDEL {key}"),
    },
    GuardedCommand {
        native: c"UNLINK",
        title: "UNLINK",
        stand_in: "stream.guard.unlink",
        is_write: true,
        parse: parse_keys,
        estimate: estimate_freeing_key,
        remedy: Remedy::AtOnce(delete_in_background),
        advice: |_, key| format!("STREAM.SAFEDEL {key}"),
    },
    GuardedCommand {
        native: c"XGROUP",
        title: "XGROUP DESTROY",
        stand_in: "stream.guard.xgroup",
        is_write: true,
        parse: |args| match args {
            [verb, _, group] if verb.eq_ignore_ascii_case(b"DESTROY") => Some(Target {
                keys: &args[1..2],
                scope: Scope::Group(group),
            }),
            _ => None,
        },
        estimate: |stream, target| {
            let size = stream.group(target.group()).full_size().ok()??;
            let (pending, consumers) = (size.pending, size.consumers.unwrap_or(0));
            Stall::from_threshold(stream, pending, consumers, |costs| {
                costs.destroy_ms(pending, consumers)
            })
        },
        remedy: Remedy::Job {
            task: |target, can_wait| {
                let rebuilding = if can_wait {
                    Rebuilding::IfBrief
                } else {
                    Rebuilding::AtOnceOrRefuse
                };
                Some(Box::new(DeleteGroup::new(
                    target.group_name(),
                    Safeguards::default(),
                    rebuilding,
                )))
            },
            reply: |_| Value::Integer(1),
        },
        advice: |request, key| {
            let group = argument(request.target.group());
            format!("STREAM.SAFEDEL {key} GROUP {group} LAZYFREE")
        },
    },
    GuardedCommand {
        native: c"XGROUP",
        title: "XGROUP DELCONSUMER",
        stand_in: "stream.guard.xgroup",
        is_write: true,
        parse: |args| match args {
            [verb, _, group, consumer] if verb.eq_ignore_ascii_case(b"DELCONSUMER") => {
                Some(Target {
                    keys: &args[1..2],
                    scope: Scope::Consumer { group, consumer },
                })
            }
            _ => None,
        },
        estimate: |stream, target| {
            let group = stream.group(target.group());
            let size = group
                .size()
                .ok()?
                .filter(|size| size.pending + 1 >= GUARD_THRESHOLD.get())?;
            let held = group.held_by(target.consumer(), size).ok()?;
            Stall::from_threshold(stream, held, u64::from(held > 0), |costs| {
                costs.delconsumer_ms(held)
            })
        },
        remedy: Remedy::Job {
            task: |target, can_wait| {
                let task = DeleteConsumer::new(
                    target.group_name(),
                    target.consumer(),
                    None,
                    Safeguards::default(),
                );
                can_wait.then(|| Box::new(task) as _)
            },
            reply: Value::from,
        },
        advice: |Request { target, .. }, key| {
            let (group, consumer) = (argument(target.group()), argument(target.consumer()));
            format!("STREAM.SAFEDEL {key} GROUP {group} CONSUMER {consumer}")
        },
    },
    GuardedCommand {
        native: c"XPENDING",
        title: "XPENDING with IDLE",
        stand_in: "stream.guard.xpending",
        is_write: false,
        parse: |args| {
            let scope = Scope::Group(IdleScanArgs::parse(args)?.group);
            Some(Target {
                keys: &args[..1],
                scope,
            })
        },
        estimate: |stream, target| {
            let pending = stream.group(target.group()).size().ok()??.pending;
            Stall::from_threshold(stream, pending, 0, |costs| costs.idle_scan_ms(pending))
        },
        remedy: Remedy::Query(|host, request| Ok(Box::new(IdleScan::new(host, request.args)?))),
        advice: |request, key| {
            let idle_ms = IdleScanArgs::parse(request.args).map_or(0, |args| args.idle_ms);
            let group = argument(request.target.group());
            format!("STREAM.PENDINGSCAN {key} {group} 0 IDLE {idle_ms}")
        },
    },
];

fn parse_keys(keys: Arguments) -> Option<Target> {
    (!keys.is_empty()).then_some(Target {
        keys,
        scope: Scope::Key,
    })
}

fn estimate_freeing_key(stream: Stream, _: &Target) -> Option<Stall> {
    let length = stream.find().ok()??.length;
    match stream.listable_groups().ok()? {
        Groups::TooMany(groups) => Some(Stall::of_unlisted_groups(
            groups,
            cost::free_groups_ms(groups),
        )),
        Groups::Listed(groups) => {
            let sum = |of: fn(&GroupInfo) -> u64| groups.iter().map(of).sum();
            let (pending, consumers) = (sum(|info| info.pending), sum(|info| info.consumers));
            Stall::from_threshold(stream, pending, consumers, |costs| {
                costs.del_ms(length, &groups)
            })
        }
    }
}

/// `DEL` or `UNLINK`, key by key in order. The streams that have a hazard are freed in the background.
fn delete_in_background(
    host: &dyn Host,
    request: &Request,
    hazards: &[Option<Hazard>],
) -> Result<Value> {
    require_commands(host, &[c"UNLINK", c"XGROUP"])?;
    let mut deleted = 0;
    for (index, &key) in request.target.keys.iter().enumerate() {
        let hazard = hazards.get(index).and_then(Option::as_ref);
        deleted += match (host.key_info(key), hazard) {
            (None, _) => 0,
            (Some(_), Some(_)) => lazyfree::list_and_unlink(Stream::new(host, key)).map(|()| 1)?,
            (Some(_), None) => host.write(request.command.native, &[key])?.count()?,
        };
    }
    Ok(deleted.into())
}
