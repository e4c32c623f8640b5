//! A template: rules for every group whose names match two patterns.

use super::Rules;
use super::versions::WITH_BOUNDS;
use crate::base::error::{Result, refuse};
use crate::base::glob;
use crate::base::value::Bytes;
use crate::stored::{Fields, PREFIX};
use crate::work::lazyfree::is_pad_name;

/// Matching costs up to the product of these two, and the command filter does it.
pub const LONGEST_PATTERN: usize = 256;
const LONGEST_MATCHED_NAME: usize = 1024;

/// How many earlier patterns a template remembers.
const MOST_EARLIER: usize = 3;

/// The groups that a template's `RETRY` rule covered before its patterns were changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage {
    key_pattern: Bytes,
    group_pattern: Bytes,
    backlog_until_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub name: Bytes,
    pub key_pattern: Bytes,
    pub group_pattern: Bytes,
    /// The queue of its `DLQ` rule is a suffix.
    pub rules: Rules,
    /// `UNGROUPED`: its `TRIM` also applies to a matching stream that has no groups.
    pub trims_ungrouped: bool,
    /// It comes from the module's arguments, and is never stored.
    pub is_configured: bool,
    /// The latest first.
    pub earlier: Vec<Coverage>,
}

pub(super) fn matches(pattern: &[u8], name: &[u8]) -> bool {
    name.len() <= LONGEST_MATCHED_NAME && glob::matches(pattern, name)
}

fn has_braces(key: &[u8]) -> bool {
    key.iter()
        .skip_while(|&&byte| byte != b'{')
        .any(|&byte| byte == b'}')
}

impl Template {
    pub fn matches_key(&self, key: &[u8]) -> bool {
        matches(&self.key_pattern, key) && !key.starts_with(PREFIX.as_bytes())
    }

    pub fn matches(&self, key: &[u8], group: &[u8]) -> bool {
        self.matches_key(key) && matches(&self.group_pattern, group) && !is_pad_name(group)
    }

    /// `BACKLOG SKIP`: leaves alone what is past the lease already. But an entry that has run out under
    /// the `previous` template of this name is due, and is no backlog.
    pub fn skip_backlog(&mut self, previous: Option<&Self>, now_ms: u64) {
        let Some(retry) = &mut self.rules.delivery.retry else {
            return;
        };
        retry.backlog_until_ms = Some(now_ms.saturating_sub(retry.lease_ms));
        let Some((previous, before)) =
            previous.and_then(|previous| Some((previous, previous.rules.delivery.retry?)))
        else {
            return;
        };
        self.earlier.clone_from(&previous.earlier);
        if (&previous.key_pattern, &previous.group_pattern)
            == (&self.key_pattern, &self.group_pattern)
        {
            retry.backlog_until_ms = before.backlog_until_ms;
            return;
        }
        let (key_pattern, group_pattern) =
            (previous.key_pattern.clone(), previous.group_pattern.clone());
        self.earlier.insert(
            0,
            Coverage {
                key_pattern,
                group_pattern,
                backlog_until_ms: before.backlog_until_ms,
            },
        );
        self.earlier.truncate(MOST_EARLIER);
    }

    /// The end of a matching group's backlog, as of when it came under this rule. `None` without `RETRY`.
    pub fn backlog_until_ms(&self, key: &[u8], group: &[u8]) -> Option<Option<u64>> {
        let covered = |earlier: &&Coverage| {
            matches(&earlier.key_pattern, key) && matches(&earlier.group_pattern, group)
        };
        let first = self.earlier.iter().take_while(covered).last();
        Some(
            first.map_or(self.rules.delivery.retry?.backlog_until_ms, |first| {
                first.backlog_until_ms
            }),
        )
    }

    fn suffix(&self) -> Option<&[u8]> {
        Some(&self.rules.delivery.dead_letters.as_ref()?.queue)
    }

    /// With the dead-letter queue's whole name, which is in the stream's slot.
    pub fn rules_for(&self, key: &[u8]) -> Rules {
        let mut rules = self.rules.clone();
        if let Some(rule) = &mut rules.delivery.dead_letters {
            rule.queue = match has_braces(key) {
                true => [key, &rule.queue].concat(),
                false => [b"{", key, b"}", &rule.queue].concat(),
            };
        }
        rules
    }

    /// Patterns that together match every queue that this template can write to.
    pub fn queue_patterns(&self) -> Vec<Bytes> {
        let Some(suffix) = self.suffix().map(glob::escaped) else {
            return Vec::new();
        };
        let keys = &self.key_pattern;
        let is_always_tagged = has_braces(&glob::literals(keys));
        let may_be_tagged = is_always_tagged || glob::has_wildcard(keys);
        [
            (!is_always_tagged).then(|| [b"{", &keys[..], b"}", &suffix].concat()),
            may_be_tagged.then(|| [&keys[..], &suffix].concat()),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// Whether `key` is named like the queue of a stream that this template matches.
    pub fn names_a_queue(&self, key: &[u8]) -> bool {
        let Some(stem) = self.suffix().and_then(|suffix| key.strip_suffix(suffix)) else {
            return false;
        };
        let inside = stem
            .strip_prefix(b"{")
            .and_then(|rest| rest.strip_suffix(b"}"));
        (has_braces(stem) && self.matches_key(stem))
            || inside.is_some_and(|stream| !has_braces(stream) && self.matches_key(stream))
    }

    pub fn to_fields(&self) -> Fields {
        let mut fields = Fields::default();
        fields.put("name", &self.name[..]);
        fields.put("key-pattern", &self.key_pattern[..]);
        fields.put("group-pattern", &self.group_pattern[..]);
        self.rules.store(&mut fields);
        fields.put_number("ungrouped", self.trims_ungrouped.then_some(1));
        for (number, earlier) in self.earlier.iter().enumerate() {
            fields.put(&format!("key-pattern-{number}"), &earlier.key_pattern[..]);
            fields.put(
                &format!("group-pattern-{number}"),
                &earlier.group_pattern[..],
            );
            fields.put_number(&format!("backlog-until-{number}"), earlier.backlog_until_ms);
        }
        fields.require_version(WITH_BOUNDS);
        fields.with_version()
    }

    pub fn from_fields(fields: &Fields) -> Result<Self> {
        let rules = Rules::load(fields)?;
        let text = |name: &str| match fields.bytes(name)? {
            text if text.len() > LONGEST_PATTERN => refuse!("its field {name} is too long"),
            text => Ok(text.to_vec()),
        };
        let earlier = |number| {
            Ok(Coverage {
                key_pattern: text(&format!("key-pattern-{number}"))?,
                group_pattern: text(&format!("group-pattern-{number}"))?,
                backlog_until_ms: fields.optional_number(&format!("backlog-until-{number}"))?,
            })
        };
        let numbers = (0..MOST_EARLIER)
            .take_while(|number| fields.optional(&format!("key-pattern-{number}")).is_some());
        Ok(Self {
            earlier: numbers.map(earlier).collect::<Result<_>>()?,
            is_configured: false,
            name: text("name")?,
            key_pattern: text("key-pattern")?,
            group_pattern: text("group-pattern")?,
            trims_ungrouped: fields.bounded("ungrouped", 0..=1)? == Some(1),
            rules,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::DeadLetterRule;
    use proptest::prelude::*;

    fn template(key_pattern: &str) -> Template {
        let mut rules = Rules::default();
        rules.delivery.dead_letters = Some(DeadLetterRule {
            queue: b":d*".to_vec(),
            max_deliveries: 1,
            idle_ms: Some(0),
            orphans: false,
            rate: None,
        });
        Template {
            name: Vec::new(),
            trims_ungrouped: false,
            is_configured: false,
            earlier: Vec::new(),
            key_pattern: key_pattern.into(),
            group_pattern: b"*".to_vec(),
            rules,
        }
    }

    fn queue(template: &Template, key: &str) -> Bytes {
        template
            .rules_for(key.as_bytes())
            .delivery
            .dead_letters
            .unwrap()
            .queue
    }

    #[test]
    fn a_queue_shares_its_streams_tag() {
        assert_eq!(queue(&template("*"), "orders"), b"{orders}:d*");
        assert_eq!(queue(&template("*"), "{eu}:orders"), b"{eu}:orders:d*");
    }

    proptest! {
            #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

            #[test]
            fn every_queue_is_within_the_patterns_that_rights_are_checked_on(
                pattern in r"[a{}*?\[\]\\^-]{0,5}", key in r"[a{}\]\\-]{0,3}",
            ) {
                let template = template(&pattern);
                if glob::is_complete(pattern.as_bytes()) && template.matches_key(key.as_bytes()) {
                    let queue = queue(&template, &key);
                    prop_assert!(template.queue_patterns().iter().any(|pattern| glob::matches(pattern, &queue)));
                    prop_assert!(template.names_a_queue(&queue));
                }
    let name = format!("{key}:d*");
    if glob::is_complete(pattern.as_bytes()) && template.names_a_queue(name.as_bytes()) {
    prop_assert!(template.queue_patterns().iter().any(|pattern| glob::matches(pattern, name.as_bytes())));
    }
            }
        }
}
