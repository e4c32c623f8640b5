//! The templates of one database. They are stored together, so that one lookup finds them all.
//!
//! | Field | Value |
//! |---|---|
//! | `version` | 1, or 2 with a pause |
//! | `node` | In a cluster, the node that wrote it |
//! | `<n>:<field>` | The fields of the nth template |
//! | `pause-<n>`, `pause-<n>-delivery` | The key pattern of the nth pause, and whether it has `DELIVERY` |

use super::template::matches;
use super::{LONGEST_PATTERN, Pause, Rules, Template, is_dead_letter_queue};
use crate::base::error::{Result, refuse};
use crate::base::glob;
use crate::base::text::parse_number;
use crate::base::value::Bytes;
use crate::stored::{Fields, Version};
use crate::stream::{Group, Stream};
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TemplateSet {
    /// In name order, which is that of precedence.
    templates: Vec<Rc<Template>>,
    /// By key pattern. They hold for every group that has its rules from a template.
    pauses: BTreeMap<Bytes, Pause>,
}

impl TemplateSet {
    /// On the whole server. The command filter tries each pattern on every stream command.
    pub const MOST_TEMPLATES: usize = 128;

    pub const MOST_PAUSES: usize = 128;

    pub fn is_empty(&self) -> bool {
        self.templates.is_empty() && self.pauses.is_empty()
    }

    pub fn pauses(&self) -> &BTreeMap<Bytes, Pause> {
        &self.pauses
    }

    pub fn with_pause(&self, pattern: &[u8], pause: Pause) -> Self {
        let mut set = self.clone();
        set.pauses.insert(pattern.to_vec(), pause);
        set
    }

    /// Without the pauses whose keys `pattern` all matches.
    pub fn without_pauses(&self, pattern: &[u8]) -> Self {
        let mut set = self.clone();
        (set.pauses).retain(|paused, _| paused != pattern && !glob::includes(pattern, paused));
        set
    }

    /// The strictest that matches, with its pattern.
    pub fn pause_of(&self, key: &[u8]) -> Option<(&Bytes, Pause)> {
        let matching = self
            .pauses
            .iter()
            .filter(|(pattern, _)| matches(pattern, key));
        matching
            .map(|(pattern, &pause)| (pattern, pause))
            .max_by_key(|(_, pause)| *pause)
    }

    pub fn templates(&self) -> &[Rc<Template>] {
        &self.templates
    }

    pub fn named(&self, name: &[u8]) -> Option<&Rc<Template>> {
        self.templates.iter().find(|template| template.name == name)
    }

    pub fn without(&self, name: &[u8]) -> Self {
        let mut set = self.clone();
        set.templates.retain(|template| template.name != name);
        set
    }

    pub fn with(&self, template: Template) -> Self {
        let mut set = self.without(&template.name);
        let place = set
            .templates
            .partition_point(|other| other.name < template.name);
        set.templates.insert(place, Rc::new(template));
        set
    }

    pub fn without_configured(&self) -> Self {
        let mut set = self.clone();
        set.templates.retain(|template| !template.is_configured);
        set
    }

    /// Its own templates win over those of the same name.
    pub(super) fn over(&self, other: &Self) -> Self {
        let others =
            (other.templates.iter()).filter(|template| self.named(&template.name).is_none());
        let mut templates: Vec<_> = self.templates.iter().chain(others).cloned().collect();
        templates.sort_by(|a, b| a.name.cmp(&b.name));
        Self {
            templates,
            pauses: self.pauses.clone(),
        }
    }

    pub fn matches_key(&self, key: &[u8]) -> bool {
        self.templates
            .iter()
            .any(|template| template.matches_key(key))
    }

    /// No template applies to a dead-letter queue.
    pub fn is_queue(&self, stream: Stream) -> bool {
        self.templates
            .iter()
            .any(|template| template.names_a_queue(stream.key))
            || is_dead_letter_queue(stream)
    }

    fn first(&self, stream: Stream, fits: impl Fn(&Template) -> bool) -> Option<Rc<Template>> {
        let template = self.templates.iter().find(|template| fits(template))?;
        (!self.is_queue(stream)).then(|| template.clone())
    }

    /// For a group without a policy of its own.
    pub fn covering(&self, group: Group) -> Option<Rc<Template>> {
        self.first(group.stream, |template| {
            template.matches(group.stream.key, group.name)
        })
    }

    /// Those of `template`, which covers the group. What is due under another matching template stays due.
    pub fn rules_for(&self, template: &Template, group: Group) -> Rules {
        let (key, mut rules) = (group.stream.key, template.rules_for(group.stream.key));
        if let Some(retry) = &mut rules.delivery.retry {
            let matching = self
                .templates
                .iter()
                .filter(|other| other.matches(key, group.name));
            retry.backlog_until_ms = matching
                .filter_map(|other| other.backlog_until_ms(key, group.name))
                .min()
                .flatten();
        }
        rules
    }

    /// For a stream with no groups: the first template with `UNGROUPED`, unless a pause holds it.
    pub fn trimming(&self, stream: Stream) -> Option<Rc<Template>> {
        self.first(stream, |template| {
            template.trims_ungrouped && template.matches_key(stream.key)
        })
        .filter(|_| self.pause_of(stream.key).is_none())
    }

    pub fn to_fields(&self) -> Fields {
        let mut fields = Fields::default();
        for (number, template) in self.templates.iter().enumerate() {
            for (name, value) in template.to_fields().pairs() {
                fields.put(
                    &format!("{number}:{}", String::from_utf8_lossy(name)),
                    value,
                );
            }
        }
        for (number, (pattern, &pause)) in self.pauses.iter().enumerate() {
            fields.put(&format!("pause-{number}"), &pattern[..]);
            fields.put_flag(
                &format!("pause-{number}-delivery"),
                pause == Pause::Delivery,
            );
            // A release that ignored a pause would deliver and trim.
            fields.require_version(Version(2));
        }
        fields
    }

    pub fn from_fields(fields: &Fields) -> Result<Self> {
        fields.load(&[Self::load_v1, Self::load_v2])
    }

    fn load_v2(fields: &Fields) -> Result<Self> {
        let mut set = Self::load_v1(fields)?;
        for number in 0..Self::MOST_PAUSES {
            let Some(pattern) = fields.optional(&format!("pause-{number}")) else {
                break;
            };
            if pattern.len() > LONGEST_PATTERN {
                refuse!("its field pause-{number} is too long");
            }
            let pause = match fields.bounded(&format!("pause-{number}-delivery"), 0..=1)? {
                Some(1) => Pause::Delivery,
                _ => Pause::Policy,
            };
            set.pauses.insert(pattern.to_vec(), pause);
        }
        Ok(set)
    }

    fn load_v1(fields: &Fields) -> Result<Self> {
        let mut numbered = BTreeMap::<u64, Vec<&[u8]>>::new();
        for (name, value) in fields.pairs() {
            let mut parts = name.splitn(2, |&byte| byte == b':');
            if let Some((number, field)) = parts.next().and_then(parse_number).zip(parts.next()) {
                numbered.entry(number).or_default().extend([field, value]);
            }
        }
        if numbered.len() > Self::MOST_TEMPLATES {
            refuse!("it has more than {} templates", Self::MOST_TEMPLATES);
        }
        numbered.values().try_fold(Self::default(), |set, flat| {
            Ok(set.with(Template::from_fields(&Fields::from_pairs(flat))?))
        })
    }
}
