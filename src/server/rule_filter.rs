//! The part of the command filter that serves rules: it sends the commands that they concern to
//! stand-ins, and tells the group states of the other stream commands.

use super::faults;
use super::filtered::Filtered;
use super::module::Module;
use crate::base::text::parse_number;
use crate::catalog::{Native, Words};
use crate::delivery::READ_COMMAND;
use crate::guard::{FilterContext, Redirection, Sender, Suspect, migrated, reserved};
use crate::host::ServerFault;
use crate::lease::{ReadSyntax, TrimSyntax};
use crate::rules::DeliveryRules;
use crate::stream::slot;
use std::ops::Range;

const NO_CLIENT: &str = "0";
const LACKS_RIGHT: &str = "its sender may not have the right to STREAM.GUARD.XREADGROUP; \
    give +stream.guard.xreadgroup to every user who reads this stream";

const UNKNOWN_FORM: &str = "it has an option or an ID that the module does not know";

#[inline]
pub fn inspect(module: &Module, native: Native, command: &mut Filtered) {
    let group_states = &module.group_states;
    if native == Native::Client {
        return spare_answered_reader(module, command);
    }
    group_states.observe(native, command, module.sizes.may_have_open_transaction());
    if let Some((stand_in, key)) = group_states.stand_in_under_retry(native, command) {
        send_to(module, command, stand_in, key, Some(key + 1), |rules| {
            rules.retry.is_some()
        });
    }
}

#[inline]
pub fn inspect_read(module: &Module, command: &mut Filtered) {
    let (group_states, read) = (&module.group_states, ReadSyntax::parse(command));
    if let Some(ReadSyntax {
        options,
        group,
        keys,
        ..
    }) = &read
    {
        for key in keys.clone() {
            (module.read_times).note(
                command.word(key),
                command.word(*group),
                command.word(group + 1),
                options.count,
                options.block_ms,
            );
        }
    }
    if !group_states.is_watching() {
        return;
    }
    match read.filter(|read| read.has_usual_ids(command)) {
        Some(read)
            if group_states.wants_read(command, &read) && may_redirect(module, command, &read) =>
        {
            redirect(command, &read)
        }
        Some(_) => {}
        None => {
            let (host, words) = (command.host(module), command.words());
            let is_denied = || Suspect::new(&module.guard, &host, &words, 0).is_surely_denied();
            // Every server refuses these two IDs.
            if let Some((group, keys)) = ReadSyntax::guess_target(command)
                && !words[keys.end..]
                    .iter()
                    .any(|id| matches!(*id, b"$" | b"+"))
                && !is_denied()
            {
                note_unserved(module, command, group, keys, UNKNOWN_FORM);
            }
        }
    }
}

/// An `XADD` or an `XTRIM`.
#[inline(always)]
pub fn inspect_trim(module: &Module, command: &mut Filtered, adds: bool) {
    let (trim, receipts) = (
        TrimSyntax::parse(command, adds),
        &module.group_states.receipts,
    );
    if receipts.is_wanted() {
        let (bound, may_be_queued) = (
            trim.as_ref().map(|trim| trim.bound),
            module.sizes.may_have_queued_commands(),
        );
        receipts.observe_change(command.word(1), adds, bound, may_be_queued);
    }
    match trim {
        Some(trim) => follow_trim(module, command, &trim),
        None if adds && module.group_states.caps.has_any() => (module.group_states.caps)
            .note_entry(
                command.word(1),
                Some(module.sizes.may_have_queued_commands()),
            ),
        None => {}
    }
}

#[inline(never)]
fn follow_trim(module: &Module, command: &mut Filtered, trim: &TrimSyntax) {
    let (group_states, key) = (&module.group_states, command.word(1));
    // An `XTRIM` that comes from the primary or the AOF may be the module's own, which takes nothing that is owed.
    let is_replayed = || {
        let (host, status) = (command.host(module), command.host(module).status());
        status.replica || status.loading || matches!(host.sender(), Sender::Module)
    };
    if trim.adds || !is_replayed() {
        group_states
            .caps
            .note_trim(key, trim, || module.sizes.may_hold(key));
    }
    if group_states.is_watching()
        && group_states.wants_trim(key, trim, module.sizes.may_have_queued_commands())
    {
        let stand_in = if trim.adds {
            "stream.guard.xadd"
        } else {
            "stream.guard.xtrim"
        };
        if !send_to(module, command, stand_in, 1, None, |rules| {
            rules.queue_for_trimmed().is_some()
        }) {
            group_states
                .caps
                .forget_measurement(command.word(1), module.sizes.may_have_queued_commands());
        }
    }
}

/// In a cluster, its stand-in lets a stream's rules travel with the stream.
pub fn inspect_migration(module: &Module, command: &mut Filtered) {
    const STAND_IN: &str = "stream.guard.migrate";
    let (host, words) = (command.host(module), command.words());
    let has_rules = module.directory.policy_count() > 0 || module.group_states.is_watching();
    let status = host.status();
    let Some(targets) =
        migrated(&words[1..]).filter(|_| has_rules && status.cluster && !status.replica)
    else {
        return;
    };
    let keys = || targets.iter().map(|target| target.key);
    let suspect = Suspect::new(&module.guard, &host, &words, 1);
    let is_wanted = keys().any(|key| module.sizes.may_hold(key) || reserved::is_reserved(key))
        && suspect.is_well_formed(keys());
    if is_wanted && suspect.may_run_as(&suspect.renamed(STAND_IN)) {
        command.replace(0, STAND_IN);
    }
}

/// Gives the command to its stand-in, unless that could cost its sender a right. Then the groups whose
/// rules are `concerned` report it. `key` and `group` are places among its words.
fn send_to(
    module: &Module,
    command: &mut Filtered,
    stand_in: &'static str,
    key: usize,
    group: Option<usize>,
    concerned: fn(&DeliveryRules) -> bool,
) -> bool {
    let redirection = redirection(module, command, key..key + 1, |words| {
        [&[stand_in.as_bytes()], &words[1..]].concat()
    });
    if redirection == Some(Redirection::MayFail) {
        let name = stand_in.trim_start_matches("stream.guard.").to_uppercase();
        module.group_states.visit(command.word(key), || group.map(|place| command.word(place)), |state| {
            if state.has_rules(concerned) {
                state.note_bypass(format!("an {name} ran natively: its sender may not have the right to {}; give +{stand_in} to every user who sends it", stand_in.to_uppercase()));
            }
        });
    }
    let is_sent = redirection.is_some_and(Redirection::serves_rules);
    if is_sent {
        command.replace(0, stand_in);
    }
    is_sent
}

/// `None` where no rule runs: on a replica, and while the data is loading.
#[inline]
fn redirection(
    module: &Module,
    command: &Filtered,
    keys: Range<usize>,
    redirected: impl for<'a> FnOnce(&[&'a [u8]]) -> Vec<&'a [u8]>,
) -> Option<Redirection> {
    let (host, users) = (command.host(module), &module.guard.users);
    let status = host.status();
    if status.replica || status.loading {
        return None;
    }
    if users.may_run_anything(&host.sender()) {
        return Some(Redirection::Harmless);
    }
    let words = command.words();
    let (key, redirected) = (words[keys.start], redirected(&words));
    let verdict = users.redirection_for_rule(&host, &words, keys, &redirected);
    if verdict != Redirection::MayFail || !matches!(host.sender(), Sender::Unknown) {
        return Some(verdict);
    }
    // Some user lacks the stand-in, but may not be the sender. Searching for each command of one who is
    // would only slow the server down.
    let is_urgent = drops_entries(command) && !users.was_bypassed(key);
    let suspect = match is_urgent {
        true => Suspect::urgent(&module.guard, &host, &words),
        false => Suspect::new(&module.guard, &host, &words, 0),
    };
    if suspect.may_run_as(&redirected) {
        return Some(Redirection::Harmless);
    }
    if is_urgent {
        users.note_bypass(key);
    }
    Some(verdict)
}

fn drops_entries(command: &Filtered) -> bool {
    ["XADD", "XTRIM", "XGROUP"]
        .iter()
        .any(|name| command.is(0, name))
}

fn note_unserved(module: &Module, command: &Filtered, group: usize, keys: Range<usize>, why: &str) {
    module
        .group_states
        .visit_read(command, group, keys, |state| {
            if state.has_rules(DeliveryRules::serve_reads) {
                state.note_unserved(why);
            }
        });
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
    let host = command.host(module);
    let is_refused = read.options.block_ms.is_some()
        && faults::is_present(ServerFault::ScriptsRefuseBlock)
        && host.is_in_script();
    // The server has its own error for that, which it can give only if it sees every key.
    let keys = read.keys.clone().map(|place| command.word(place));
    if is_refused || (keys.len() > 1 && host.status().cluster && !slot::is_shared_by(keys)) {
        return false;
    }
    let redirection = redirection(module, command, read.keys.clone(), |words| {
        redirected(words, read)
    });
    if redirection == Some(Redirection::MayFail) {
        note_unserved(module, command, read.group, read.keys.clone(), LACKS_RIGHT);
    }
    redirection.is_some_and(Redirection::serves_rules)
}
