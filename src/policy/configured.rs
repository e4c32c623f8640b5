//! The templates among the module's arguments: `template name key-pattern group-pattern <rules>`, any number of times.

use super::{BacklogChoice, TEMPLATE_ARGS, parse_template, require_support};
use crate::base::args::Args;
use crate::base::error::{Error, Result, refuse};
use crate::base::text::shown;
use crate::host::Host;
use crate::rules::{Template, TemplateSet};

/// The word itself, the name and the two patterns.
const FIXED_WORDS: usize = 4;

fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

/// The settings, and what follows them.
pub fn split_at_templates<'a>(arguments: &'a [&'a [u8]]) -> (&'a [&'a [u8]], &'a [&'a [u8]]) {
    let start = arguments.iter().position(|word| is(word, "template"));
    arguments.split_at(start.unwrap_or(arguments.len()))
}

pub fn parse_configured(host: &dyn Host, mut words: &[&[u8]]) -> Result<TemplateSet> {
    let mut set = TemplateSet::default();
    while !words.is_empty() {
        let is_next = |&place: &usize| is(words[place], "template") && !is(words[place - 1], "DLQ");
        let (own, rest) = words.split_at(
            (FIXED_WORDS..words.len())
                .find(is_next)
                .unwrap_or(words.len()),
        );
        let template = parse_one(host, &own[1..], &set).map_err(|cause| {
            let name = own.get(1).copied().unwrap_or_default();
            Error::new(format!("template {}: {}", shown(name), cause.message()))
        })?;
        (set, words) = (set.with(template), rest);
    }
    Ok(set)
}

fn parse_one(host: &dyn Host, words: &[&[u8]], earlier: &TemplateSet) -> Result<Template> {
    let args = Args::parse(TEMPLATE_ARGS, words)?;
    let template = parse_template(&args)?;
    require_support(host, &template.rules.delivery)?;
    if args.has("DRYRUN") {
        refuse!("DRYRUN is for STREAM.TEMPLATE SET");
    }
    if BacklogChoice::parse(&args)? == Some(BacklogChoice::Skip) {
        refuse!(
            "BACKLOG SKIP would skip at every start what has failed meanwhile; \
             purge the backlog, or use STREAM.TEMPLATE SET"
        );
    }
    if earlier.named(&template.name).is_some() {
        refuse!("it is given twice");
    }
    if earlier.templates().len() >= TemplateSet::MOST_TEMPLATES {
        refuse!(
            "there are more than {} templates, which is the limit",
            TemplateSet::MOST_TEMPLATES
        );
    }
    Ok(Template {
        is_configured: true,
        ..template
    })
}
