//! Commands that delete or overwrite a key.
//!
//! The stream has to go before such a command runs, so it must be certain that the command will not
//! fail or decline. Only the server knows that, so the command is first rehearsed on a scratch key.

use super::request::{Arguments, Request, Target};
use super::stall::Stall;
use super::{Hazard, expiry};
use crate::base::error::{Result, refuse};
use crate::base::settings::GUARD_THRESHOLD;
use crate::base::value::{Bytes, Value};
use crate::host::{Host, KeyType, require_commands};
use crate::stored::Kind;
use crate::stream::{Id, Stream};
use crate::work::lazyfree::{self, HOLLOWING_COMMANDS};

/// A lighter stream is freed sooner than it is padded.
const LEAST_PADDED: u64 = 1000;

fn is_worth_padding(stall: Stall) -> bool {
    stall.weight >= LEAST_PADDED.min(GUARD_THRESHOLD.get().div_ceil(20))
}

/// `DEL` or `UNLINK`, key by key in order.
pub fn delete_in_background(
    host: &dyn Host,
    request: &Request,
    hazard: Option<&Hazard>,
) -> Result<Value> {
    require_commands(host, &[c"UNLINK", c"XGROUP"])?;
    let mut deleted = 0;
    for (index, &Target { key, .. }) in request.targets.iter().enumerate() {
        deleted += match (
            host.key_info(key),
            hazard.and_then(|hazard| hazard.stalls[index]),
        ) {
            (None, _) => 0,
            (Some(_), Some(stall)) if is_worth_padding(stall) => {
                lazyfree::list_and_unlink(Stream::new(host, key)).map(|()| 1)?
            }
            (Some(_), Some(_)) => host.write(c"UNLINK", &[key])?.count()?,
            (Some(_), None) => host.write(request.command.native, &[key])?.count()?,
        };
    }
    Ok(deleted.into())
}

/// Hollows out the streams that the command would free. False if there are none.
pub fn free_first(host: &dyn Host, request: &Request, hazard: &Hazard) -> Result<bool> {
    let stalls = || {
        request
            .targets
            .iter()
            .zip(&hazard.stalls)
            .filter_map(|(target, stall)| Some((target, (*stall)?)))
    };
    let unavoidable = stalls().filter(|(target, _)| !target.is_freed());
    if !unavoidable
        .fold(Stall::default(), |sum, (_, stall)| sum.plus(stall))
        .is_bearable()
    {
        refuse!("the server does this in one step");
    }
    let freed: Vec<_> = stalls()
        .filter(|(target, stall)| target.is_freed() && is_worth_padding(*stall))
        .collect();
    if let Some((first, _)) = freed.first() {
        hazard.doubt.clone().map_or(Ok(()), Err)?;
        require_commands(host, HOLLOWING_COMMANDS)?;
        // In a migrating slot this fails, as the command could once its stream has gone.
        host.read(c"EXISTS", &[&scratch_key(first.key)])?;
    }
    for (target, _) in &freed {
        target.visit(host, lazyfree::hollow_out).transpose()?;
    }
    Ok(!freed.is_empty())
}

fn scratch_key(key: &[u8]) -> Bytes {
    Kind::Copy.key(key, "rehearsal")
}

pub fn always(_: &dyn Host, _: &Request, _: &Target) -> Result<bool> {
    Ok(true)
}

pub fn by_rehearsal(host: &dyn Host, request: &Request, target: &Target) -> Result<bool> {
    rehearse(host, request, request.args, target)
}

/// Runs the command with a tiny stream in the target's place, and answers whether that is gone.
fn rehearse(host: &dyn Host, request: &Request, args: Arguments, target: &Target) -> Result<bool> {
    require_commands(host, HOLLOWING_COMMANDS)?;
    let (key, mark) = (scratch_key(target.key), Id::new(1, host.random_seed()));
    let scratch = Target {
        key: &key,
        ..*target
    };
    let expires_at_ms = target
        .visit(host, |stream| host.expires_at_ms(stream.key))
        .flatten();
    let prepare = |stream: Stream| {
        host.write(c"UNLINK", &[stream.key])?;
        lazyfree::create_tiny(stream, mark, expires_at_ms)
    };
    scratch.visit(host, prepare).transpose()?;
    let mut args = args.to_vec();
    args[target.place] = &key;
    let has_succeeded = host.write(request.command.native, &args).is_ok();
    let conclude = |stream: Stream| {
        let is_intact = stream.last_in(Id::MIN..=Id::MAX) == Some(mark);
        match stream.find() {
            Ok(Some(_)) if !is_intact => lazyfree::list_and_unlink(stream)?,
            _ => drop(host.write(c"UNLINK", &[stream.key])?),
        }
        Ok(has_succeeded && !is_intact)
    };
    scratch.visit(host, conclude).unwrap_or(Ok(false))
}

pub fn by_rename(host: &dyn Host, request: &Request, target: &Target) -> Result<bool> {
    let source = request.args[0];
    Ok(source != target.key && host.key_info(source).is_some())
}

pub fn by_expire(host: &dyn Host, request: &Request, target: &Target) -> Result<bool> {
    let now_ms = host.now_ms();
    Ok(
        expiry::asked_for(request, now_ms).is_some_and(|at_ms| at_ms <= now_ms)
            && expiry::server_expires_keys(host)
            && by_rehearsal(host, request, target)?,
    )
}

/// Both of its targets are reached if the copy is made.
pub fn by_copy(host: &dyn Host, request: &Request, target: &Target) -> Result<bool> {
    let [source, destination] = request.targets[..] else {
        return Ok(false);
    };
    let is_same = source.key == destination.key && destination.db.is_none_or(|db| db == host.db());
    let has_room = destination.visit(host, |stream| {
        destination.is_freed() || host.key_info(stream.key).is_none()
    });
    match host
        .key_info(source.key)
        .filter(|_| !is_same && has_room == Some(true))
    {
        None => Ok(false),
        // Another module's type may not support copying.
        Some(found) if found.kind == KeyType::Other => by_rehearsal(host, request, target),
        Some(_) => Ok(true),
    }
}

/// The rehearsal has only the target's pair, so that it writes no other key.
pub fn by_msetex(host: &dyn Host, request: &Request, target: &Target) -> Result<bool> {
    let options = &request.args[1 + 2 * request.targets.len()..];
    let needs_all = options.iter().any(|word| word.eq_ignore_ascii_case(b"XX"));
    if needs_all
        && request
            .targets
            .iter()
            .any(|other| host.key_info(other.key).is_none())
    {
        return Ok(false);
    }
    let args = [&[&b"1"[..], target.key, b""], options].concat();
    rehearse(
        host,
        request,
        &args,
        &Target {
            place: 1,
            ..*target
        },
    )
}
