//! The TOML file of policies and templates.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};
use toml::Spanned;

use crate::bytes::Bytes;
use crate::rules::{Backlog, Rules, Subject};
use crate::units::parse_duration;

pub struct Wanted {
    pub line: usize,
    pub rules: Rules,
    /// Each field's line, under the words by which the server's errors name it.
    field_lines: Vec<(&'static str, usize)>,
}

impl Wanted {
    pub fn line_for(&self, refusal: &str) -> usize {
        let named = self.field_lines.iter().find(|(word, _)| {
            refusal
                .strip_prefix(word)
                .is_some_and(|rest| rest.starts_with(' '))
        });
        named.map_or(self.line, |(_, line)| *line)
    }
}

pub type Wishes = BTreeMap<Subject, Wanted>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    template: Vec<Spanned<Entry>>,
    #[serde(default)]
    policy: Vec<Spanned<Entry>>,
}

type Field<T> = Option<Spanned<T>>;

/// A policy and a template share this type, because serde loses the lines of flattened fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Entry {
    name: Field<String>,
    keys: Field<String>,
    groups: Field<String>,
    key: Field<String>,
    group: Field<String>,
    retry: Field<Milliseconds>,
    backoff: Field<Vec<Milliseconds>>,
    backlog: Field<Backlog>,
    max_pending: Field<u64>,
    throttle: Field<u64>,
    throttle_per: Field<Milliseconds>,
    breaker: Field<u64>,
    breaker_cooldown: Field<Milliseconds>,
    disconnect: Field<Milliseconds>,
    max_backlog: Field<u64>,
    recreate: Field<bool>,
    order_by: Field<String>,
    hold: Field<u64>,
    dlq: Field<String>,
    max_deliveries: Field<u64>,
    idle: Field<Milliseconds>,
    orphans: Field<bool>,
    rate: Field<u64>,
    reap: Field<Milliseconds>,
    trim: Field<bool>,
    max_length: Field<u64>,
    max_age: Field<Milliseconds>,
    ungrouped: Field<bool>,
    alert: Field<u64>,
}

#[derive(Clone, Copy)]
struct Milliseconds(u64);

impl<'de> Deserialize<'de> for Milliseconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self(0))
    }
}

impl Visitor<'_> for Milliseconds {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a duration in quotes and with a unit, such as \"30s\" or \"7d\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        parse_duration(text).map(Self).map_err(E::custom)
    }
}

struct Mistake {
    place: Range<usize>,
    cause: String,
}

fn value<T: Clone>(field: &Field<T>) -> Option<T> {
    field.as_ref().map(|field| field.get_ref().clone())
}

/// Refuses a field that is given although `is_allowed` is false.
fn only_if<T>(is_allowed: bool, field: &Field<T>, cause: &str) -> Result<(), Mistake> {
    match field {
        Some(field) if !is_allowed => Err(Mistake {
            place: field.span(),
            cause: cause.into(),
        }),
        _ => Ok(()),
    }
}

fn required(entry: &Spanned<Entry>, field: &Field<String>, cause: &str) -> Result<Bytes, Mistake> {
    value(field).map(Bytes::from).ok_or(Mistake {
        place: entry.span(),
        cause: cause.into(),
    })
}

fn template(entry: &Spanned<Entry>) -> Result<(Subject, Rules), Mistake> {
    let fields = entry.get_ref();
    only_if(
        false,
        &fields.key,
        "a template takes `keys`, a glob; `key` is for a policy",
    )?;
    only_if(
        false,
        &fields.group,
        "a template takes `groups`, a glob; `group` is for a policy",
    )?;
    for field in [&fields.name, &fields.keys, &fields.groups] {
        only_if(
            value(field).is_some_and(|text| !text.is_empty()),
            field,
            "this cannot be empty",
        )?;
    }
    let name = required(entry, &fields.name, "this template needs a `name`")?;
    let keys = required(
        entry,
        &fields.keys,
        "this template needs `keys`, a glob such as \"tenant:*\"",
    )?;
    let patterns = Some([keys, value(&fields.groups).unwrap_or("*".into()).into()]);
    Ok((
        Subject::Template { name },
        Rules {
            patterns,
            ..rules(entry)?
        },
    ))
}

fn policy(entry: &Spanned<Entry>) -> Result<(Subject, Rules), Mistake> {
    let fields = entry.get_ref();
    for field in [&fields.name, &fields.keys, &fields.groups] {
        only_if(
            false,
            field,
            "a policy takes `key` and `group`; `name`, `keys` and `groups` are for a template",
        )?;
    }
    let key = required(entry, &fields.key, "this policy needs a `key`")?;
    let group = required(entry, &fields.group, "this policy needs a `group`")?;
    Ok((Subject::Policy { key, group }, rules(entry)?))
}

/// Ranges and rights are the server's to judge, in a dry run.
/// The module's, which its records show.
const DEFAULT_HOLD: u64 = 10_000;

fn rules(entry: &Spanned<Entry>) -> Result<Rules, Mistake> {
    let fields = entry.get_ref();
    let (has_retry, has_dlq) = (fields.retry.is_some(), fields.dlq.is_some());
    let is_bounded = fields.max_length.is_some() || fields.max_age.is_some();
    let backoff = value(&fields.backoff).and_then(|range| <[_; 2]>::try_from(range).ok());
    only_if(
        backoff.is_some(),
        &fields.backoff,
        "`backoff` takes the first and the longest wait, such as [\"1s\", \"5m\"]",
    )?;
    only_if(has_retry, &fields.backoff, "`backoff` needs `retry`")?;
    only_if(has_retry, &fields.backlog, "`backlog` needs `retry`")?;
    only_if(
        fields.max_deliveries.is_some(),
        &fields.dlq,
        "`dlq` needs `max-deliveries`",
    )?;
    only_if(
        has_retry || fields.idle.is_some(),
        &fields.dlq,
        "`dlq` needs `retry` or `idle`",
    )?;
    only_if(
        has_dlq,
        &fields.max_deliveries,
        "`max-deliveries` needs `dlq`",
    )?;
    only_if(
        fields.throttle_per.is_some(),
        &fields.throttle,
        "`throttle` needs `throttle-per`, a duration such as \"1s\"",
    )?;
    only_if(
        fields.throttle.is_some(),
        &fields.throttle_per,
        "`throttle-per` needs `throttle`",
    )?;
    only_if(has_retry, &fields.breaker, "`breaker` needs `retry`")?;
    only_if(
        fields.breaker_cooldown.is_some(),
        &fields.breaker,
        "`breaker` needs `breaker-cooldown`, a duration such as \"5s\"",
    )?;
    only_if(
        fields.breaker.is_some(),
        &fields.breaker_cooldown,
        "`breaker-cooldown` needs `breaker`, the number of failures that opens it",
    )?;
    only_if(has_retry, &fields.disconnect, "`disconnect` needs `retry`")?;
    only_if(has_retry, &fields.order_by, "`order-by` needs `retry`")?;
    only_if(
        fields.order_by.is_some(),
        &fields.hold,
        "`hold` needs `order-by`",
    )?;
    only_if(has_dlq, &fields.idle, "`idle` needs `dlq`")?;
    only_if(has_dlq, &fields.rate, "`rate` needs `dlq`")?;
    only_if(
        has_dlq || value(&fields.orphans) == Some(false),
        &fields.orphans,
        "`orphans` needs `dlq`",
    )?;
    only_if(
        !is_bounded || value(&fields.trim) == Some(true),
        &fields.trim,
        "`trim = false` contradicts `max-length` and `max-age`",
    )?;
    only_if(
        (is_bounded && fields.keys.is_some()) || value(&fields.ungrouped) == Some(false),
        &fields.ungrouped,
        "`ungrouped` is for a template with `max-length` or `max-age`",
    )?;
    let ms = |field| value(field).map(|Milliseconds(ms)| ms);
    let rules = Rules {
        patterns: None,
        retry: ms(&fields.retry),
        backoff: backoff.map(|range| range.map(|Milliseconds(ms)| ms)),
        backlog: value(&fields.backlog),
        max_pending: value(&fields.max_pending),
        throttle: value(&fields.throttle),
        throttle_per: ms(&fields.throttle_per),
        breaker: value(&fields.breaker),
        breaker_cooldown: ms(&fields.breaker_cooldown),
        disconnect: ms(&fields.disconnect),
        max_backlog: value(&fields.max_backlog),
        recreate: value(&fields.recreate).unwrap_or(false),
        order_by: value(&fields.order_by).map(Bytes::from),
        hold: (fields.order_by.as_ref()).map(|_| value(&fields.hold).unwrap_or(DEFAULT_HOLD)),
        dlq: value(&fields.dlq).map(Bytes::from),
        max_deliveries: value(&fields.max_deliveries),
        idle: ms(&fields.idle),
        orphans: value(&fields.orphans).unwrap_or(false),
        rate: value(&fields.rate),
        reap: ms(&fields.reap),
        trim: value(&fields.trim).unwrap_or(is_bounded),
        max_length: value(&fields.max_length),
        max_age: ms(&fields.max_age),
        ungrouped: value(&fields.ungrouped).unwrap_or(false),
        alert: value(&fields.alert),
    };
    match rules.settings().is_empty() {
        true => Err(Mistake {
            place: entry.span(),
            cause:
                "this has no rule: give it `retry`, `dlq`, `max-pending`, `max-backlog`, `throttle`, `recreate`, `reap`, `trim` or `alert`"
                    .into(),
        }),
        false => Ok(rules),
    }
}

fn field_lines(fields: &Entry, lines: &LineEnds) -> Vec<(&'static str, usize)> {
    fn place<T>(field: &Field<T>) -> Option<Range<usize>> {
        field.as_ref().map(Spanned::span)
    }
    let places = [
        ("key-pattern", place(&fields.keys)),
        ("group-pattern", place(&fields.groups)),
        ("RETRY", place(&fields.retry)),
        ("BACKOFF", place(&fields.backoff)),
        ("MAXPENDING", place(&fields.max_pending)),
        ("THROTTLE n", place(&fields.throttle)),
        ("THROTTLE per-ms", place(&fields.throttle_per)),
        ("BREAKER n", place(&fields.breaker)),
        ("BREAKER cooldown-ms", place(&fields.breaker_cooldown)),
        ("DISCONNECT", place(&fields.disconnect)),
        ("MAXBACKLOG", place(&fields.max_backlog)),
        ("ORDERBY", place(&fields.order_by)),
        ("HOLD", place(&fields.hold)),
        ("DLQ", place(&fields.dlq)),
        ("MAXDELIVERIES", place(&fields.max_deliveries)),
        ("RATE", place(&fields.rate)),
        ("REAP", place(&fields.reap)),
    ];
    places
        .into_iter()
        .filter_map(|(word, place)| Some((word, lines.line_at(place?.start))))
        .collect()
}

/// The offsets of a file's line breaks.
struct LineEnds(Vec<usize>);

impl LineEnds {
    fn of(bytes: &[u8]) -> Self {
        Self((0..bytes.len()).filter(|&at| bytes[at] == b'\n').collect())
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.0.partition_point(|&end| end < offset)
    }
}

fn parse(text: &str, lines: &LineEnds) -> Result<Wishes, Mistake> {
    let document: Document = toml::from_str(text).map_err(|error| Mistake {
        place: error.span().unwrap_or(0..0),
        cause: error.message().replace(
            "expected u64",
            "expected a whole number from 0, without quotes",
        ),
    })?;
    let templates = document
        .template
        .iter()
        .map(|entry| (entry, template(entry)));
    let policies = document.policy.iter().map(|entry| (entry, policy(entry)));
    let mut wishes = Wishes::new();
    for (entry, parsed) in templates.chain(policies) {
        let (place, field_lines) = (entry.span(), field_lines(entry.get_ref(), lines));
        let ((subject, rules), line) = (parsed?, lines.line_at(place.start));
        if let Some(earlier) = wishes.insert(
            subject.clone(),
            Wanted {
                line,
                rules,
                field_lines,
            },
        ) {
            return Err(Mistake {
                place,
                cause: format!("{subject} is on line {} already", earlier.line),
            });
        }
    }
    Ok(wishes)
}

pub fn read(path: &Path) -> Result<Wishes> {
    let name = path.display();
    let bytes = fs::read(path).with_context(|| format!("cannot read {name}"))?;
    from_bytes(name, &bytes)
}

pub(super) fn from_bytes(name: impl fmt::Display, bytes: &[u8]) -> Result<Wishes> {
    let lines = LineEnds::of(bytes);
    let text = str::from_utf8(bytes).map_err(|error| {
        anyhow!(
            "{name}, line {}: this is not UTF-8, which TOML requires",
            lines.line_at(error.valid_up_to())
        )
    })?;
    let wishes = parse(text, &lines).map_err(|Mistake { place, cause }| {
        let line = lines.line_at(place.start);
        let source: String = text
            .lines()
            .nth(line - 1)
            .unwrap_or_default()
            .trim()
            .chars()
            .take(200)
            .collect();
        anyhow!("{name}, line {line}: {cause}\n  {source}")
    })?;
    // With `--prune`, a file that was cut to nothing would remove every rule.
    if wishes.is_empty() {
        bail!("{name} has no [[template]] and no [[policy]]");
    }
    Ok(wishes)
}
