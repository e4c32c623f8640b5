//! The rules of the folder `limits`, which all have one form.

use super::rule::Rule;
use crate::base::args::Args;
use crate::base::error::Result;
use crate::base::value::Value;
use crate::host::access::Need;
use crate::rules::Rules;
use crate::rules::limits::Limits;
use crate::rules::versions::WITH_DELIVERY;
use crate::stored::Fields;

pub struct LimitKinds;

impl Rule for LimitKinds {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        rules.delivery.limits = Limits::parse(args)?;
        Ok(())
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        rules.delivery.limits.words().collect()
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        rules.delivery.limits.store(fields);
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        if fields.stored_version()? >= WITH_DELIVERY {
            rules.delivery.limits = Limits::load(fields)?;
        }
        Ok(())
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        let fields = rules.delivery.limits.fields();
        fields.map(|(name, value)| (name, value.into())).collect()
    }

    fn needs(&self, _: &Rules, _: &[u8], _: &[&[u8]]) -> Vec<Need> {
        Vec::new()
    }
}
