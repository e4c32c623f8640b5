//! Keeps a stream and its rules on one node while their slot moves key by key.
//!
//! Clients follow a stream to its new node at once. Without its policies and notes it would have no rules
//! there, and what it wrote would clash with the keys still to come. So they all go in one `MIGRATE`.

use super::table::{is, migrated};
use crate::base::value::Bytes;
use crate::host::Host;
use crate::rules::{Policy, Stored, Templates};
use crate::stored::Kind;
use crate::stream::Stream;
use crate::stream::slot::{self, Shard};
use std::collections::BTreeSet;

/// The words of a `MIGRATE` that also takes the keys that belong to those it names. `None` if there are none.
pub fn with_companions(
    host: &dyn Host,
    templates: &Templates,
    words: &[&[u8]],
) -> Option<Vec<Bytes>> {
    let (args, is_cluster) = (&words[1..], host.status().cluster);
    let named: Vec<_> = migrated(args)
        .filter(|_| is_cluster)?
        .iter()
        .map(|target| target.key)
        .collect();
    // After the key or the empty word, the database and the timeout, come the options.
    let options = match args[2].is_empty() && args.len() > 5 + named.len() {
        true => &args[5..args.len() - named.len() - 1],
        false => &args[5..],
    };
    let mut streams: BTreeSet<_> = named
        .iter()
        .filter_map(|key| stream_of(host, key))
        .collect();
    let (mut keys, mut unvisited) = (Vec::new(), Vec::from_iter(streams.iter().cloned()));
    while let Some(key) = unvisited.pop() {
        for companion in companions_of(Stream::new(host, &key), templates) {
            if Kind::of(&companion).is_some() {
                keys.push(companion);
            } else if streams.insert(companion.clone()) {
                // A queue may have groups with rules of their own.
                unvisited.push(companion);
            }
        }
    }
    // The streams go last, so that their rules are there when they arrive.
    keys.extend(streams);
    keys.extend(named.iter().map(|key| key.to_vec()));
    let (slot, mut seen) = (slot::of(named.first()?), BTreeSet::new());
    keys.retain(|key| slot::of(key) == slot && seen.insert(key.clone()));
    let has_more =
        seen.len() > BTreeSet::from_iter(&named).len() && slot::is_shared_by(named.iter().copied());
    if !has_more || is_copy(options) || !Shard::read(host).ok()?.migrating_slots.contains(&slot) {
        return None;
    }
    let head = [words[0], args[0], args[1], b"", args[3], args[4]];
    let head = head
        .into_iter()
        .chain(options.iter().copied())
        .chain([&b"KEYS"[..]]);
    Some(head.map(<[u8]>::to_vec).chain(keys).collect())
}

/// A password may be any word.
fn is_copy(options: &[&[u8]]) -> bool {
    match options {
        [word, _, rest @ ..] if is(word, "AUTH") => is_copy(rest),
        [word, _, _, rest @ ..] if is(word, "AUTH2") => is_copy(rest),
        [word, rest @ ..] => is(word, "COPY") || is_copy(rest),
        [] => false,
    }
}

/// The stream that `key` is, or that it holds a policy or notes for, if that is on this node.
fn stream_of(host: &dyn Host, key: &[u8]) -> Option<Bytes> {
    let stream = match Kind::of(key) {
        None => key.to_vec(),
        Some(Kind::Policy | Kind::Notes) => Stored::read(host, &Kind::Policy.key_beside(key)?)
            .ok()??
            .target()
            .key
            .to_vec(),
        Some(_) => return None,
    };
    Stream::new(host, &stream).find().ok()?.map(|_| stream)
}

fn companions_of(stream: Stream, templates: &Templates) -> Vec<Bytes> {
    let mut keys = Vec::new();
    for info in stream.groups().unwrap_or_default() {
        let policy = Policy::of(stream.group(&info.name), templates)
            .ok()
            .flatten();
        keys.extend(policy.and_then(|policy| Some(policy.rules.delivery.dead_letters?.queue)));
        keys.extend(
            [Kind::Notes, Kind::Policy].map(|kind| kind.key_of_group(stream.key, &info.name)),
        );
    }
    keys.retain(|key| stream.host.key_info(key).is_some());
    keys
}
