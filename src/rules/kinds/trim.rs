//! `TRIM`: removes the entries that every group has finished, but for those that its bounds keep.

use super::rule::{Rule, option};
use crate::base::args::Args;
use crate::base::error::Result;
use crate::base::grammar::{Arg, block, flag};
use crate::base::value::Value;
use crate::host::access::{Need, Right};
use crate::rules::versions::WITH_BOUNDS;
use crate::rules::{Retention, Rules};
use crate::stored::Fields;

pub const SYNTAX: Arg = block(
    "retention",
    &[
        flag("TRIM"),
        Retention::MAXLEN,
        Retention::MAXAGE,
        flag("UNGROUPED").optional(),
    ],
)
.optional();

pub struct TrimKind;

impl Rule for TrimKind {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        rules.trim = args
            .has("TRIM")
            .then(|| Retention::parse(args))
            .transpose()?;
        Ok(())
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        let Some(kept) = rules.trim else {
            return Vec::new();
        };
        [
            vec!["TRIM".into()],
            option("MAXLEN", kept.max_length),
            option("MAXAGE", kept.max_age_ms),
        ]
        .concat()
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        fields.put_flag("trim", rules.trim.is_some());
        rules.trim.unwrap_or_default().store(fields, WITH_BOUNDS);
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        let retention = match fields.stored_version()? >= WITH_BOUNDS {
            true => Retention::load(fields)?,
            false => Retention::default(),
        };
        rules.trim = fields.flag("trim")?.then_some(retention);
        Ok(())
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        let kept = rules.trim.unwrap_or_default();
        vec![
            ("trim", rules.trim.is_some().into()),
            ("trim-max-length", kept.max_length.into()),
            ("trim-max-age-ms", kept.max_age_ms.into()),
        ]
    }

    fn needs(&self, rules: &Rules, key: &[u8], _: &[&[u8]]) -> Vec<Need> {
        Vec::from_iter(rules.trim.map(|_| Right::Trim.on(key)))
    }
}
