//! The users whose commands the guard or a rule cannot serve, because they lack its stand-ins.

use super::logins::Logins;
use crate::base::text::{argument, printable, shown};
use crate::base::value::Bytes;
use crate::host::Host;
use crate::lease::Caps;
use crate::rules::DeliveryRules;
use safestream_common::stand_ins::{
    AUTO_CLAIM, CLAIM, DELETE_CONSUMER, FOR_GUARD, HARMLESS_TO_DELETIONS, MIGRATE, Probe, READ,
    TRIMS,
};
use std::cell::RefCell;

const MOST_NOTES: usize = 32;
/// A longer name is not kept.
const LONGEST_KEY: usize = 4096;

/// The commands that a group with these rules needs to see.
pub fn for_rules(host: &dyn Host, rules: &DeliveryRules, is_capped: bool) -> Vec<Probe> {
    let mut probes = Vec::from_iter(rules.serve_reads().then_some(READ));
    probes.extend(rules.retry.iter().flat_map(|_| [DELETE_CONSUMER, CLAIM]));
    probes.extend((rules.may_spare_attempts() || rules.keep_order()).then_some(AUTO_CLAIM));
    if rules.bound_backlog() || (is_capped && rules.queue_for_trimmed().is_some()) {
        probes.extend(TRIMS);
    }
    probes.extend((rules.serve_reads() && host.status().cluster).then_some(MIGRATE));
    probes
}

/// How a user is given a stand-in.
#[derive(Clone, Copy, Debug, Default)]
enum Grant {
    #[default]
    Plain,
    /// Its right to a key may come from a selector. A stand-in checks the native right again, so one
    /// for every key gives nothing away.
    InSelector,
    /// Redis 6.2 cannot check a native right for a module.
    Everything,
}

impl Grant {
    /// `None` for a user who cannot log in.
    fn of(host: &dyn Host, user: &[u8]) -> Option<Self> {
        let reply = host.read(c"ACL", &[b"GETUSER", user]).ok()?;
        let rules = reply.reader().any().ok()?;
        let grant = match rules.field("selectors").items() {
            _ if !host.checks_acls() => Grant::Everything,
            [] => Grant::Plain,
            _ => Grant::InSelector,
        };
        let mut flags = rules.field("flags").items().iter();
        flags.any(|flag| flag.bytes() == Ok(b"on")).then_some(grant)
    }
}

/// The stand-ins that one user lacks.
#[derive(Clone, Debug)]
pub struct Gap {
    pub user: Bytes,
    stand_ins: Vec<String>,
    grant: Grant,
}

impl Gap {
    fn find(
        host: &dyn Host,
        user: &[u8],
        grant: Grant,
        key: &[u8],
        probes: &[Probe],
    ) -> Option<Self> {
        let is_lacking = |(native, stand_in): &&Probe| {
            let words = native
                .split(' ')
                .map(|word| if word == "@" { key } else { word.as_bytes() });
            host.user_may_run(user, &words.collect::<Vec<_>>())
                && !has_stand_in(host, user, stand_in, key)
        };
        let lacking = probes.iter().filter(is_lacking);
        let mut stand_ins: Vec<_> = lacking.map(|(_, stand_in)| stand_in.to_string()).collect();
        stand_ins.dedup();
        (!stand_ins.is_empty()).then(|| Self {
            user: user.to_vec(),
            stand_ins,
            grant,
        })
    }

    /// Adds what the same user lacks for another purpose.
    pub fn merge(gaps: &mut Vec<Self>, other: Self) {
        match gaps.iter_mut().find(|gap| gap.user == other.user) {
            Some(gap) => {
                let more: Vec<_> = other
                    .stand_ins
                    .into_iter()
                    .filter(|name| !gap.stand_ins.contains(name))
                    .collect();
                gap.stand_ins.extend(more);
            }
            None => gaps.push(other),
        }
    }

    /// The native commands, as a list for people.
    pub fn commands(&self) -> String {
        let names = self
            .stand_ins
            .iter()
            .map(|name| name.trim_start_matches("stream.guard."));
        names.collect::<Vec<_>>().join(", ").to_uppercase()
    }

    /// The command that mends it.
    pub fn acl_line(&self) -> String {
        let rules = self.stand_ins.join(" +");
        let rules = match self.grant {
            Grant::Plain => format!("+{rules}"),
            Grant::InSelector => format!("\"(+{rules} ~*)\""),
            Grant::Everything => "allcommands allkeys".into(),
        };
        format!("ACL SETUSER {} {rules}", argument(&self.user))
    }
}

/// A command that has run natively for want of a right.
#[derive(Clone)]
pub struct Note {
    pub key: Bytes,
    pub gap: Gap,
}

#[derive(Default)]
pub struct Unprotected {
    /// The users who can log in and lack some command.
    restricted: RefCell<Vec<(Bytes, Grant)>>,
    /// The latest last.
    notes: RefCell<Vec<Note>>,
    pub logins: Logins,
}

/// The key stands in every place, which suits any stand-in.
fn has_stand_in(host: &dyn Host, user: &[u8], stand_in: &str, key: &[u8]) -> bool {
    host.checks_acls() && host.user_may_run(user, &[stand_in.as_bytes(), key, key, key])
}

impl Unprotected {
    /// To be called whenever the users have been read.
    pub fn follow_users(&self, host: &dyn Host, restricted: &[Bytes]) {
        let with_grant = |user: &Bytes| Some((user.clone(), Grant::of(host, user)?));
        self.restricted
            .replace(restricted.iter().filter_map(with_grant).collect());
        self.notes.borrow_mut().retain(|Note { key, gap }| {
            restricted.contains(&gap.user) && !has_stand_in(host, &gap.user, &gap.stand_ins[0], key)
        });
    }

    /// Gives a line for the log, the first time for this user and this stand-in.
    pub fn note(&self, user: &[u8], key: &[u8], stand_in: &[u8]) -> Option<String> {
        let (restricted, mut notes) = (self.restricted.borrow(), self.notes.borrow_mut());
        let known = restricted.iter().find(|(name, _)| name == user);
        let gap = Gap {
            user: user.to_vec(),
            stand_ins: vec![printable(stand_in)],
            grant: known.map(|(_, grant)| *grant).unwrap_or_default(),
        };
        let is_same = |note: &Note| note.gap.user == user && note.gap.stand_ins == gap.stand_ins;
        if notes.len() >= MOST_NOTES || key.len() > LONGEST_KEY || notes.iter().any(is_same) {
            return None;
        }
        let line = format!(
            "unprotected-user: {} of user {} runs unguarded. To mend that: {}",
            gap.commands(),
            shown(user),
            gap.acl_line()
        );
        notes.push(Note {
            key: key.to_vec(),
            gap,
        });
        Some(line)
    }

    pub fn notes(&self) -> Vec<Note> {
        self.notes.borrow().clone()
    }

    /// Whether some user could change or copy a group of `key` past the guard. Redis 6.2 cannot tell,
    /// so there any restricted user could.
    pub fn could_disturb(&self, host: &dyn Host, key: &[u8]) -> bool {
        match host.checks_acls() {
            true => !self
                .gaps(host, key, &FOR_GUARD[HARMLESS_TO_DELETIONS..])
                .is_empty(),
            false => !self.restricted.borrow().is_empty(),
        }
    }

    /// The users who may run one of these native commands on `key`, and not its stand-in.
    pub fn gaps(&self, host: &dyn Host, key: &[u8], probes: &[Probe]) -> Vec<Gap> {
        let gap_of = |(user, grant): &(Bytes, Grant)| Gap::find(host, user, *grant, key, probes);
        self.restricted.borrow().iter().filter_map(gap_of).collect()
    }

    /// The same for a rule, to which a user matters only once it has logged in.
    pub fn gaps_in_rules(&self, host: &dyn Host, key: &[u8], probes: &[Probe]) -> Vec<Gap> {
        let mut gaps = self.gaps(host, key, probes);
        gaps.retain(|gap| self.logins.has(&gap.user));
        gaps
    }

    /// A user who has logged in, and who would get past these rules by reading one of `keys`, or by trimming
    /// one that has a cap.
    pub fn user_past(
        &self,
        host: &dyn Host,
        rules: &DeliveryRules,
        caps: &Caps,
        keys: impl Fn(&[u8]) -> Vec<Bytes>,
    ) -> Option<Gap> {
        let probes = for_rules(host, rules, true);
        self.logins.users().iter().find_map(|user| {
            let is_past = |key: &Bytes| {
                let mut vital = for_rules(host, rules, caps.cap_of(key).is_some());
                vital.retain(|probe| *probe == READ || TRIMS.contains(probe));
                Gap::find(host, user, Grant::Plain, key, &vital).is_some()
            };
            let key = keys(user).into_iter().find(is_past)?;
            Gap::find(host, user, Grant::of(host, user)?, &key, &probes)
        })
    }
}
