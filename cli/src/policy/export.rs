//! `safestream policy export`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use crate::Outcome;
use crate::bytes::{Bytes, is_printable};
use crate::connect::{Address, Site};
use crate::output::{Output, note};
use crate::rules::{Rules, Setting, Subject, stored_rules};
use crate::units::exact_duration;

/// With escapes for all that a terminal would act on, which TOML's own writer leaves as it is.
fn string(bytes: &Bytes) -> Result<String> {
    let text = str::from_utf8(&bytes.0)
        .ok()
        .with_context(|| format!("{bytes} is not UTF-8, which TOML requires"))?;
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' => format!("\\{letter}"),
        _ if is_printable(letter) => letter.into(),
        _ => format!("\\U{:08X}", u32::from(letter)),
    });
    Ok(format!("\"{}\"", String::from_iter(escaped)))
}

fn table(subject: &Subject, rules: &Rules) -> Result<String> {
    let mut text = match subject {
        Subject::Template { name } => format!("[[template]]\nname = {}", string(name)?),
        Subject::Policy { key, group } => format!(
            "[[policy]]\nkey = {}\ngroup = {}",
            string(key)?,
            string(group)?
        ),
    };
    let duration = |ms| format!("\"{}\"", exact_duration(ms));
    for (name, setting) in rules.portable().fields() {
        let value = match setting {
            Setting::On | Setting::Number(_) => setting.to_string(),
            Setting::Duration(ms) => duration(ms),
            Setting::Durations(range) => format!("[{}]", range.map(duration).join(", ")),
            Setting::Text(text) => string(&text)?,
        };
        text += &format!("\n{name} = {value}");
    }
    Ok(text)
}

/// It prints nothing unless it has everything, because `apply --prune` removes what a file lacks.
pub fn export(site: &Site, output: Output) -> Result<Outcome> {
    let mut all = BTreeMap::<Subject, (Address, Rules)>::new();
    let answers = site.ask_each(|mut node| Ok((stored_rules(&mut node)?, node.address)));
    for answer in answers.into_iter().chain(site.gap().map(Err)) {
        let (found, node) = answer?;
        for (subject, rules) in found {
            if let Some((other, _)) = all.get(&subject).filter(|(_, known)| *known != rules) {
                bail!(
                    "{subject} differs between {other} and {node}, and a file can hold only one; `safestream policy list` shows both"
                );
            }
            all.insert(subject, (node.clone(), rules));
        }
    }
    let tables = (all.iter()).map(|(subject, (_, rules))| {
        table(subject, rules).with_context(|| format!("cannot export {subject}"))
    });
    let text = tables.collect::<Result<Vec<_>>>()?.join("\n\n");
    if all.is_empty() {
        note(format!(
            "No policy and no template is stored in db {}.",
            site.dialer.db.unwrap_or(0)
        ));
    }
    match output.is_json {
        true => output.json(&text)?,
        false => output.text(text)?,
    }
    Ok(Outcome::Fine)
}
