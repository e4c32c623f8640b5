//! Rights to every key that a pattern matches.
//!
//! The server checks one key at a time. So it is asked about an example, chosen so that each of the
//! user's ACL patterns that matches the example matches all the other keys too.

use super::access::{self, Need};
use super::{Host, User};
use crate::base::error::{Code, Result};
use crate::base::glob;
use crate::base::text::shown;
use crate::base::value::Bytes;

/// The first is unlike any key that an ACL pattern is written for.
const FILLERS: [&[u8]; 2] = [b"\xff\x01\xfe", b""];

/// With those of the user's selectors. `None` for a user that `ACL GETUSER` does not know.
fn key_patterns(host: &dyn Host, user: &[u8]) -> Option<Vec<Bytes>> {
    let reply = host.read(c"ACL", &[b"GETUSER", user]).ok()?;
    let root = reply.reader().any().ok()?;
    let mut patterns = Vec::new();
    for rules in [&root].into_iter().chain(root.field("selectors").items()) {
        // Each word is `~pattern`, or `%R~pattern` and the like.
        let words = rules
            .field("keys")
            .bytes()
            .ok()?
            .split(|&byte| byte == b' ');
        patterns.extend(
            words
                .filter_map(|word| word.splitn(2, |&byte| byte == b'~').nth(1))
                .map(<[u8]>::to_vec),
        );
    }
    Some(patterns)
}

fn examples<'a>(pattern: &'a [u8], granted: &'a [Bytes]) -> impl Iterator<Item = Bytes> + 'a {
    let stands_for_all = move |example: &Bytes| {
        let mut matching = granted
            .iter()
            .filter(|granted| glob::matches(granted, example));
        matching.all(|granted| glob::includes(granted, pattern))
    };
    FILLERS
        .into_iter()
        .filter_map(|filler| glob::example(pattern, filler))
        .filter(stands_for_all)
}

/// Keys that `pattern` matches, among which should be one that `user` has a right to if there is any.
pub fn likely_keys(host: &dyn Host, user: &[u8], pattern: &[u8]) -> Vec<Bytes> {
    let patterns = key_patterns(host, user).unwrap_or_default();
    let patterns = patterns.iter().map(Vec::as_slice).chain([pattern]);
    let examples = patterns.filter_map(|own| glob::example(own, FILLERS[0]));
    examples.filter(|key| glob::matches(pattern, key)).collect()
}

/// The first of `needs`, whose subjects are patterns, for which `holds` is not true of an example.
fn first_unmet<'a>(
    host: &dyn Host,
    user: &[u8],
    needs: &'a [Need],
    holds: impl Fn(&Need) -> bool,
) -> Option<&'a Need> {
    let Some(granted) = key_patterns(host, user) else {
        return needs.first();
    };
    needs.iter().find(|need| match need.key() {
        Some(pattern) => !examples(pattern, &granted).any(|example| holds(&need.for_key(example))),
        None => !holds(need),
    })
}

/// Refuses unless `user` has each right to every key that its subject matches.
pub fn require(host: &dyn Host, user: &User, needs: &[Need]) -> Result<()> {
    let (User::Named(name), true) = (user, host.checks_acls()) else {
        return access::Visibility::of(host, user).map(drop);
    };
    first_unmet(host, name, needs, |need| need.is_met(host, name)).map_or(Ok(()), |need| {
        let subject = match need.key() {
            Some(pattern) => format!("every key that {} matches", shown(pattern)),
            None => shown(need.subject()),
        };
        Err(Code::NoPerm.with(need.refusal(&subject, name)))
    })
}

/// Whether `user` may read every key that the subjects of `needs` match.
pub fn shows_all(host: &dyn Host, user: &User, needs: &[Need]) -> bool {
    let (User::Named(name), true) = (user, host.checks_acls()) else {
        return access::is_unrestricted(host, user);
    };
    first_unmet(host, name, needs, |need| {
        need.key().is_none_or(|key| host.user_may_read(name, key))
    })
    .is_none()
}
