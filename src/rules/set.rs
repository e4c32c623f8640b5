//! One set of rules, as a policy or a template has it.

use super::{DeliveryRules, Retention, limits};
use crate::base::error::Result;
use crate::base::text::argument;
use crate::stored::{Fields, Loader, Version};

/// The version of a stored policy that brought bounds for `TRIM`, and marks.
pub(super) const WITH_BOUNDS: Version = Version(3);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub delivery: DeliveryRules,
    pub reap_ms: Option<u64>,
    pub trim: Option<Retention>,
    pub alert: Option<u64>,
}

impl Rules {
    pub fn store(&self, fields: &mut Fields) {
        self.delivery.store(fields);
        fields.put_number("reap", self.reap_ms);
        fields.put_flag("trim", self.trim.is_some());
        self.trim.unwrap_or_default().store(fields, WITH_BOUNDS);
        fields.put_number("alert", self.alert);
    }

    pub fn load(fields: &Fields) -> Result<Self> {
        // This comes first, because it refuses a version that is too new. Since version 2, a new
        // version has only added fields.
        let newest = (limits::KINDS.iter().map(|kind| kind.version)).fold(WITH_BOUNDS, Ord::max);
        let mut loaders: Vec<Loader<_>> = vec![DeliveryRules::load_v1];
        loaders.resize(newest.0 as usize, DeliveryRules::load_v2);
        let delivery = fields.load(&loaders)?;
        let retention = match fields.stored_version()? >= WITH_BOUNDS {
            true => Retention::load(fields)?,
            false => Retention::default(),
        };
        Ok(Self {
            delivery,
            reap_ms: fields.optional_positive("reap")?,
            trim: fields.flag("trim")?.then_some(retention),
            alert: fields.optional_number("alert")?,
        })
    }

    /// The options that would set these rules, quoted for `redis-cli`.
    pub fn words(&self) -> String {
        self.words_with(None)
    }

    /// The same, with `BACKLOG REPLAY`.
    pub fn words_replaying_backlog(&self) -> String {
        self.words_with(Some("BACKLOG REPLAY"))
    }

    fn words_with(&self, backlog: Option<&str>) -> String {
        let option = |name: &str, value: Option<u64>| Some(format!("{name} {}", value?));
        let (retry, letters) = (self.delivery.retry, self.delivery.dead_letters.as_ref());
        let delivery = [
            option("RETRY", retry.map(|retry| retry.lease_ms)),
            (retry.and_then(|retry| retry.backoff))
                .map(|backoff| format!("BACKOFF {} {}", backoff.first_ms, backoff.max_ms)),
            backlog.map(String::from),
            letters.map(|rule| format!("DLQ {}", argument(&rule.queue))),
            option("MAXDELIVERIES", letters.map(|rule| rule.max_deliveries)),
            option("IDLE", letters.and_then(|rule| rule.idle_ms)),
            letters
                .filter(|rule| rule.orphans)
                .map(|_| "ORPHANS".into()),
            option("RATE", letters.and_then(|rule| rule.rate)),
        ];
        let maintenance = [
            option("REAP", self.reap_ms),
            self.trim.map(|_| "TRIM".into()),
            option("MAXLEN", self.trim.and_then(|kept| kept.max_length)),
            option("MAXAGE", self.trim.and_then(|kept| kept.max_age_ms)),
            option("ALERT", self.alert),
        ];
        let words = (delivery.into_iter().flatten())
            .chain(self.delivery.limits.words())
            .chain(maintenance.into_iter().flatten());
        words.collect::<Vec<_>>().join(" ")
    }
}
