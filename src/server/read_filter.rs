//! The part of the command filter that serves leases: it sends reads to the module, and tells the
//! ledgers of the other stream commands.

use super::faults;
use super::filtered::Filtered;
use super::module::Module;
use crate::base::counters::READS_NOT_SERVED;
use crate::base::text::parse_number;
use crate::catalog::{Native, Words};
use crate::delivery::READ_COMMAND;
use crate::guard::{FilterContext, Redirection};
use crate::host::ServerFault;
use crate::lease::ReadSyntax;
use crate::rules::Terms;
use crate::stream::slot;

const NO_CLIENT: &str = "0";
const LACKS_RIGHT: &str = "its sender may not have the right to STREAM.GUARD.XREADGROUP; \
    give +stream.guard.xreadgroup to every user who reads this stream";

#[inline]
pub fn inspect(module: &Module, native: Native, command: &mut Filtered) {
    if native == Native::Client {
        spare_answered_reader(module, command);
    } else if native != Native::Read {
        module
            .ledgers
            .observe(native, command, module.sizes.may_have_open_transaction());
    } else if let Some(read) = module.ledgers.wants_read(command)
        && may_redirect(module, command, &read)
    {
        redirect(command, &read);
    }
}

/// The words of [`READ_COMMAND`] for an `XREADGROUP`. A cluster routes a module's command only by a
/// key at a fixed place. So the group and the consumer go first, and the first key replaces `GROUP`.
pub fn redirected<'a>(words: &[&'a [u8]], read: &ReadSyntax) -> Vec<&'a [u8]> {
    let mut redirected = words.to_vec();
    redirected[1..read.first_group + 2].rotate_right(3);
    (redirected[0], redirected[1]) = (READ_COMMAND.as_bytes(), words[read.keys.start]);
    redirected
}

pub fn redirect(command: &mut Filtered, read: &ReadSyntax) {
    // Nearly every client sends `GROUP` first.
    if read.first_group > 2 {
        let words = redirected(&command.words(), read);
        let moved: Vec<_> = words[2..read.first_group + 2]
            .iter()
            .map(|word| word.to_vec())
            .collect();
        (2..)
            .zip(moved)
            .for_each(|(place, word)| command.replace(place, word));
    }
    command.repeat(read.keys.start, 1);
    command.replace(0, READ_COMMAND);
}

/// A native reader is no longer blocked once it has its reply, and `CLIENT UNBLOCK` answers 0.
fn spare_answered_reader(module: &Module, command: &mut Filtered) {
    let target = parse_number(command.word(2)).filter(|_| command.is(1, "UNBLOCK"));
    if target.is_some_and(|client_id| module.answered_readers.contains(client_id)) {
        command.replace(2, NO_CLIENT);
    }
}

fn may_redirect(module: &Module, command: &Filtered, read: &ReadSyntax) -> bool {
    let (host, users) = (command.host(module), &module.guard.users);
    let status = host.status();
    let is_refused = read.options.block_ms.is_some()
        && faults::is_present(ServerFault::ScriptsRefuseBlock)
        && host.is_in_script();
    // The server has its own error for that, which it can give only if it sees every key.
    let keys = read.keys.clone().map(|place| command.word(place));
    let is_cross_slot = status.cluster && keys.len() > 1 && !slot::is_shared_by(keys);
    if status.replica || status.loading || is_refused || is_cross_slot {
        return false;
    }
    if users.may_run_anything(&host.sender()) {
        return true;
    }
    let words = command.words();
    match users.redirection(&host, &words, &redirected(&words, read)) {
        Redirection::Harmless | Redirection::MayRewordDenial | Redirection::MayHideDenial => true,
        Redirection::DeniedAnyway => false,
        Redirection::MayFail => {
            module.ledgers.visit_read(command, read, |ledger| {
                if ledger.has_terms(Terms::serve_reads) {
                    READS_NOT_SERVED.add(1);
                    ledger.note_unserved(LACKS_RIGHT);
                }
            });
            false
        }
    }
}
