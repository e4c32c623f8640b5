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
    } else if module
        .ledgers
        .wants_read(command)
        .is_some_and(|read| may_redirect(module, command, &read))
    {
        command.replace(0, READ_COMMAND);
    }
}

/// For an `XREADGROUP` that needs a `COUNT` and cannot be given one. True if the module will serve it.
pub fn redirect_for_batch(module: &Module, command: &mut Filtered, read: &ReadSyntax) -> bool {
    let is_served = read.group > 0
        && module.ledgers.can_serve
        && read.has_usual_ids(command)
        && may_redirect(module, command, read);
    if is_served {
        command.replace(0, READ_COMMAND);
    }
    is_served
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
    if status.replica || status.loading || is_refused {
        return false;
    }
    if users.may_run_anything(&host.sender()) {
        return true;
    }
    match users.redirection(&host, &command.words(), READ_COMMAND) {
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
