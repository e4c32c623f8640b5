//! Commands that delete or overwrite a key.
//!
//! The stream has to go before such a command runs, so it must be certain that the command will not
//! fail or decline. For most, their words tell. The others are first rehearsed on a scratch key.

use super::request::{Request, Target};
use super::stall::Stall;
use super::{Hazard, expiry};
use crate::base::error::{Code, Result, refuse};
use crate::base::pace::Deadline;
use crate::base::settings::{self, GUARD_THRESHOLD};
use crate::base::value::{Bytes, Value};
use crate::host::{Host, KeyInfo, KeyType, require_commands};
use crate::stored::Kind;
use crate::stream::Stream;
use crate::work::Query;
use crate::work::lazyfree::{self, Backlog, HOLLOWING_COMMANDS};

/// A lighter stream is freed sooner than it is padded.
const LEAST_PADDED: u64 = 1000;
/// What a command takes for each member of a source key, each byte of a string, and each byte of
/// its own words, such as a payload to restore.
const MEMBER_NS: u64 = 1000;
const STRING_BYTE_NS: u64 = 1;
const WORD_BYTE_NS: u64 = 30;
/// A longer word is a payload, and looking it up as a key would copy it.
const LONGEST_KEY_LOOKED_UP: usize = 64 << 10;

fn is_worth_padding(stall: Stall) -> bool {
    stall.weight >= LEAST_PADDED.min(GUARD_THRESHOLD.get().div_ceil(20))
}

/// `DEL` or `UNLINK`, key by key in order. An error means that nothing was deleted.
pub fn delete_in_background(
    host: &dyn Host,
    request: &Request,
    hazard: Option<&Hazard>,
) -> Result<Value> {
    require_commands(host, &[c"UNLINK", c"XGROUP"])?;
    let mut deleted = 0;
    for (index, &Target { key, .. }) in request.targets.iter().enumerate() {
        let stall = hazard.and_then(|hazard| hazard.stalls[index]);
        let is_padded = stall.is_some_and(is_worth_padding)
            && lazyfree::list_and_pad(Stream::new(host, key)).is_ok();
        let command = match is_padded {
            true => c"UNLINK",
            false => request.command.native,
        };
        deleted += match host.write(command, &[key]) {
            // In a migrating slot, a module may not name a missing key.
            Err(error) if error.is(Code::TryAgain) && host.key_info(key).is_none() => 0,
            reply => reply?.count()?,
        };
    }
    Ok(deleted.into())
}

/// Hollows out the streams that the command would free. An error means that none was.
pub fn free_first(host: &dyn Host, request: &Request, hazard: &Hazard) -> Result<()> {
    hazard.doubt.clone().map_or(Ok(()), Err)?;
    require_commands(host, HOLLOWING_COMMANDS)?;
    // In a migrating slot this fails, as the command could once its stream has gone.
    host.read(c"EXISTS", &[&scratch_key(&hazard.key)])?;
    for (target, stall) in request.targets.iter().zip(&hazard.stalls) {
        if stall.is_some_and(is_worth_padding) {
            // If this fails the command frees that stream itself.
            target.visit(host, lazyfree::hollow_out);
        }
    }
    Ok(())
}

fn scratch_key(key: &[u8]) -> Bytes {
    Kind::Copy.key(key, "rehearsal")
}

/// Runs the command with a missing key in the target's place. One that fails leaves no trace.
pub fn by_rehearsal(host: &dyn Host, request: &Request, target: &Target, ns: u64) -> Result<bool> {
    require_commands(host, HOLLOWING_COMMANDS)?;
    if own_work_ns(host, request, target) > ns.max(settings::slice().as_nanos() as u64) {
        refuse!("finding out whether it overwrites the stream would take longer than the stall");
    }
    let (key, mut args) = (scratch_key(target.key), request.args.to_vec());
    args[target.place] = &key;
    let has_stored = match host.write(request.command.native, &args) {
        // Before Redis 6.2.6, some answer an empty array for a missing source, and store nothing.
        Ok(reply) => reply.reader().array().is_err(),
        Err(error) if error.is(Code::TryAgain) => return Err(error),
        Err(_) => return Ok(false),
    };
    let scratch = Stream::new(host, &key);
    match scratch.find() {
        Ok(None) => {}
        Ok(Some(_)) => lazyfree::list_and_unlink(scratch)?,
        Err(_) => drop(host.write(c"UNLINK", &[&key])?),
    }
    Ok(has_stored)
}

/// Takes every word that names a key for a source.
fn own_work_ns(host: &dyn Host, request: &Request, target: &Target) -> u64 {
    let of_source = |KeyInfo { kind, length, .. }| match kind {
        KeyType::String => length * STRING_BYTE_NS,
        _ => length * MEMBER_NS,
    };
    let of_word = |word: &&[u8]| {
        let may_be_source = word.len() <= LONGEST_KEY_LOOKED_UP && *word != target.key;
        let source = may_be_source.then(|| host.key_info(word)).flatten();
        word.len() as u64 * WORD_BYTE_NS + source.map_or(0, of_source)
    };
    request.args.iter().map(of_word).sum()
}

pub fn by_rename(host: &dyn Host, request: &Request, target: &Target, _: u64) -> Result<bool> {
    let source = request.args[0];
    Ok(source != target.key && host.key_info(source).is_some())
}

pub fn by_expire(host: &dyn Host, request: &Request, target: &Target, _: u64) -> Result<bool> {
    let now_ms = host.now_ms();
    let Some(at_ms) = expiry::asked_for(request, now_ms).filter(|&at_ms| at_ms <= now_ms) else {
        return Ok(false);
    };
    let (conditions, present) = (&request.args[2..], host.expires_at_ms(target.key));
    let holds = |condition: &&[u8]| match &condition.to_ascii_uppercase()[..] {
        // The server rejects `NX` beside any other.
        b"NX" => present.is_none() && conditions.len() == 1,
        b"XX" => present.is_some(),
        b"LT" => present.is_none_or(|present| at_ms < present),
        _ => false,
    };
    Ok(conditions.iter().all(holds) && expiry::server_expires_keys(host))
}

pub fn by_copy(host: &dyn Host, request: &Request, target: &Target, _: u64) -> Result<bool> {
    let source = request.args[0];
    let is_same = source == target.key && target.db.is_none_or(|db| db == host.db());
    match host.key_info(source).filter(|_| !is_same) {
        Some(found) if found.kind == KeyType::Module => {
            refuse!("another module's type may not support copying")
        }
        found => Ok(found.is_some()),
    }
}

pub fn by_msetex(host: &dyn Host, request: &Request, _: &Target, _: u64) -> Result<bool> {
    let options = &request.args[1 + 2 * request.targets.len()..];
    let needs_all = options.iter().any(|word| word.eq_ignore_ascii_case(b"XX"));
    let exists = |target: &Target| host.key_info(target.key).is_some();
    Ok(!needs_all || request.targets.iter().all(exists))
}

/// Holds an answer back until the memory is free, as it is after the native command.
pub struct UntilFreed {
    backlog: Option<Backlog>,
    answer: Value,
}

impl UntilFreed {
    pub fn new(host: &dyn Host, answer: Value) -> Self {
        Self {
            backlog: Backlog::now(host),
            answer,
        }
    }
}

impl Query for UntilFreed {
    fn step(&mut self, host: &dyn Host, _: Deadline) -> Result<Option<Value>> {
        let is_done = self.backlog.is_none_or(|backlog| backlog.is_cleared(host));
        Ok(is_done.then(|| self.answer.clone()))
    }

    fn unfinished(&mut self, _: &dyn Host) -> Result<Value> {
        Ok(self.answer.clone())
    }

    fn is_waiting(&self, _: &dyn Host) -> bool {
        true
    }
}
