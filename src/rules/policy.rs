//! The rules that apply to one group, and the key that a group can have for them.

use super::versions::WITH_BOUNDS;
use super::{DeliveryRules, Pause, Rules, Template, Templates};
use crate::base::error::{Code, Result, refuse};
use crate::base::value::Bytes;
use crate::host::Host;
use crate::stored::{self, Fields, Kind};
use crate::stream::{Group, GroupName};
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// It is for a key name and a group name. It waits while that group is missing, and applies to
    /// a new group of the same name.
    Own,
    /// It lasts as long as the group.
    Template {
        template: Rc<Template>,
        is_marked: bool,
        /// That of this group alone. The rules have this or the next, whichever is stricter.
        own_pause: Pause,
        /// A `STREAM.TEMPLATE PAUSE` that matches the key, with its pattern.
        shared_pause: Option<(Bytes, Pause)>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub target: GroupName,
    pub rules: Rules,
    pub source: Source,
}

/// What a group's policy key holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    Own(Box<Policy>),
    /// A group under a template has a key only while it is paused or has notes.
    Mark(GroupName, Pause),
}

impl Stored {
    pub fn target(&self) -> &GroupName {
        match self {
            Self::Own(policy) => &policy.target,
            Self::Mark(target, _) => target,
        }
    }

    pub fn from_fields(state_key: &[u8], fields: &Fields) -> Result<Self> {
        let stored = if fields.stored_version()? == WITH_BOUNDS && fields.optional("mark").is_some()
        {
            Self::Mark(fields.group_name()?, Pause::load(fields)?)
        } else {
            Self::Own(Box::new(Policy {
                rules: Rules::load(fields)?,
                target: fields.group_name()?,
                source: Source::Own,
            }))
        };
        if Policy::state_key_for(&stored.target().key, &stored.target().group) != state_key {
            refuse!("its name does not match the stream and group that it holds");
        }
        Ok(stored)
    }

    pub fn to_fields(&self) -> Fields {
        let mut fields = Fields::default();
        fields.put("key", &self.target().key[..]);
        fields.put("group", &self.target().group[..]);
        match self {
            Self::Own(policy) => policy.rules.store(&mut fields),
            Self::Mark(_, pause) => {
                fields.put_flag("mark", true);
                pause.store(&mut fields);
                fields.require_version(WITH_BOUNDS);
            }
        }
        fields
    }

    pub fn read(host: &dyn Host, state_key: &[u8]) -> Result<Option<Self>> {
        stored::read(host, state_key)?
            .map(|fields| Self::from_fields(state_key, &fields))
            .transpose()
    }
}

impl Policy {
    pub fn state_key_for(key: &[u8], group: &[u8]) -> Bytes {
        Kind::Policy.key_of_group(key, group)
    }

    pub fn state_key(&self) -> Bytes {
        Self::state_key_for(&self.target.key, &self.target.group)
    }

    pub fn template(&self) -> Option<&Template> {
        match &self.source {
            Source::Own => None,
            Source::Template { template, .. } => Some(template),
        }
    }

    pub fn has_state_key(&self) -> bool {
        !matches!(
            self.source,
            Source::Template {
                is_marked: false,
                ..
            }
        )
    }

    pub fn own_pause(&self) -> Pause {
        match self.source {
            Source::Own => self.rules.delivery.pause,
            Source::Template { own_pause, .. } => own_pause,
        }
    }

    pub fn set_own_pause(&mut self, pause: Pause) {
        self.rules.delivery.pause = pause;
        if let Source::Template {
            own_pause,
            shared_pause,
            ..
        } = &mut self.source
        {
            *own_pause = pause;
            if let Some((_, shared)) = shared_pause {
                self.rules.delivery.pause = pause.max(*shared);
            }
        }
    }

    /// The pattern of a `STREAM.TEMPLATE PAUSE` that holds the group.
    pub fn paused_by(&self) -> Option<&[u8]> {
        match &self.source {
            Source::Template {
                shared_pause: Some((pattern, _)),
                ..
            } => Some(pattern),
            _ => None,
        }
    }

    pub fn stored_form(&self) -> Stored {
        match self.source {
            Source::Own => Stored::Own(Box::new(self.clone())),
            Source::Template { .. } => Stored::Mark(self.target.clone(), self.own_pause()),
        }
    }

    /// What applies to the group now. It reads the stored key, so it works on a replica too.
    pub fn of(group: Group, templates: &Templates) -> Result<Option<Self>> {
        Self::with_state_key(
            group,
            &Self::state_key_for(group.stream.key, group.name),
            templates,
        )
    }

    /// The same for a caller that has the name of the group's policy key.
    pub fn with_state_key(
        group: Group,
        state_key: &[u8],
        templates: &Templates,
    ) -> Result<Option<Self>> {
        let host = group.stream.host;
        let pause = match Stored::read(host, state_key)? {
            Some(Stored::Own(policy)) => return Ok(Some(*policy)),
            Some(Stored::Mark(_, pause)) => Some(pause),
            None => None,
        };
        let Some((template, template_set)) = templates
            .in_db(host.db())
            .and_then(|template_set| Some((template_set.covering(group)?, template_set)))
        else {
            return Ok(None);
        };
        // A stream that has left with its slot would give `TRYAGAIN` for ever.
        if host.key_info(group.stream.key).is_none() {
            return Ok(None);
        }
        match group.require_exists() {
            Err(error) if error.is(Code::NoGroup) || error.is(Code::WrongType) => return Ok(None),
            outcome => outcome?,
        }
        let shared_pause = template_set.pause_of(group.stream.key);
        let mut policy = Self {
            target: group.into(),
            rules: template_set.rules_for(&template, group),
            source: Source::Template {
                template,
                is_marked: pause.is_some(),
                own_pause: Pause::None,
                shared_pause: shared_pause.map(|(pattern, pause)| (pattern.clone(), pause)),
            },
        };
        policy.set_own_pause(pause.unwrap_or_default());
        Ok(Some(policy))
    }
}

impl DeliveryRules {
    /// Whether the rules that the group would have, if it existed, say `RECREATE`.
    pub fn declare(group: Group, templates: &Templates) -> Result<bool> {
        let host = group.stream.host;
        Ok(
            match Stored::read(host, &Policy::state_key_for(group.stream.key, group.name))? {
                Some(Stored::Own(policy)) => policy.rules.delivery.recreate,
                Some(Stored::Mark(..)) | None => (templates.in_db(host.db()))
                    .and_then(|template_set| template_set.covering(group))
                    .is_some_and(|template| template.rules.delivery.recreate),
            },
        )
    }

    /// With no policy they are empty.
    pub fn of(group: Group, templates: &Templates) -> Result<Self> {
        Ok(Policy::of(group, templates)?
            .map(|policy| policy.rules.delivery)
            .unwrap_or_default())
    }
}
