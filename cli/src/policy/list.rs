//! `safestream policy list` and `show`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Address, Node, Problem, Record, Reply, Request, Site};
use crate::output::Column::Text;
use crate::output::{NAME_BYTES, Output, note};
use crate::rules::{Rules, Subject, each_policy, shared_pauses};
use crate::units::age;

/// The records of one node.
struct Listing {
    node: Address,
    templates: Vec<Reply>,
    pauses: Vec<Reply>,
    policies: Vec<Reply>,
}

fn listing(mut node: Node, pattern: Option<&Bytes>) -> Result<Listing, Problem> {
    let templates = node
        .ask(&Request::new("STREAM.TEMPLATE LIST"))?
        .items()
        .to_vec();
    let pauses = shared_pauses(&mut node)?.items().to_vec();
    let mut policies = BTreeMap::new();
    each_policy(&mut node, pattern, |policy| {
        drop(policies.insert(Subject::of(policy.record()), policy.clone()))
    })?;
    Ok(Listing {
        node: node.address,
        templates,
        pauses,
        policies: policies.into_values().collect(),
    })
}

fn to_json(node: &Address, record: Record) -> Value {
    [("node".to_owned(), json!(node))]
        .into_iter()
        .chain(record.to_json())
        .collect()
}

fn rules_in_a_line(record: Record) -> String {
    let rules = Rules {
        patterns: None,
        ..Rules::of(record)
    };
    let fields = rules
        .fields()
        .map(|(name, value)| format!("{name} {value}"));
    let schedule = record
        .number("gives-up-after-ms")
        .map(|ms| format!("gives up after {}", age(ms)));
    Vec::from_iter(fields.chain(schedule)).join(", ")
}

fn state(record: Record) -> String {
    let pause = match record.flag("delivery-paused") {
        true => Some("delivery paused".into()),
        false => record.flag("paused").then(|| "paused".into()),
    };
    let breaker = (record.text("breaker").filter(|phase| phase != "closed"))
        .map(|phase| format!("breaker {phase}"));
    let held_up = record.text("held-up").map(|_| "held up".into());
    match Vec::from_iter([pause, breaker, held_up].into_iter().flatten()) {
        states if states.is_empty() => "active".into(),
        states => states.join(", "),
    }
}

impl Listing {
    fn rows(&self) -> impl Iterator<Item = [String; 6]> {
        let name = |record: Record, field| record.name(field).cut(NAME_BYTES);
        let templates = self
            .templates
            .iter()
            .map(Reply::record)
            .map(move |template| {
                let state = if template.flag("configured") {
                    "configured"
                } else {
                    "stored"
                };
                let what = format!("template {}", name(template, "name"));
                [
                    what,
                    name(template, "key-pattern"),
                    name(template, "group-pattern"),
                    state.into(),
                    rules_in_a_line(template),
                ]
            });
        let pauses = self.pauses.iter().map(Reply::record).map(move |pause| {
            let state = if pause.flag("delivery-paused") {
                "delivery paused"
            } else {
                "paused"
            };
            [
                "pause".into(),
                name(pause, "key-pattern"),
                "*".into(),
                state.into(),
                String::new(),
            ]
        });
        let policies = self.policies.iter().map(Reply::record).map(move |policy| {
            let rules = match policy.bytes("template") {
                Some(template) => format!("those of template {}", template.cut(NAME_BYTES)),
                None => rules_in_a_line(policy),
            };
            [
                "policy".into(),
                name(policy, "key"),
                name(policy, "group"),
                state(policy),
                rules,
            ]
        });
        (templates.chain(pauses).chain(policies)).map(|[what, key, group, state, rules]| {
            [self.node.to_string(), what, key, group, state, rules]
        })
    }
}

pub fn list(site: &Site, pattern: Option<&Bytes>, output: Output) -> Result<Outcome> {
    let (mut listings, mut outcome) = (Vec::new(), Outcome::Fine);
    for answer in site
        .ask_each(|node| listing(node, pattern))
        .into_iter()
        .chain(site.gap().map(Err))
    {
        match answer {
            Ok(listing) => listings.push(listing),
            Err(problem) => {
                note(format!("UNAVAILABLE: {problem}"));
                outcome = Outcome::Failed;
            }
        }
    }
    let rows = Vec::from_iter(listings.iter().flat_map(Listing::rows));
    if output.is_json {
        let all = |part: fn(&Listing) -> &Vec<Reply>| {
            let of_node = |listing| {
                part(listing)
                    .iter()
                    .map(|reply| to_json(&listing.node, reply.record()))
            };
            Vec::from_iter(listings.iter().flat_map(of_node))
        };
        output.json(&json!({
            "templates": all(|listing| &listing.templates),
            "pauses": all(|listing| &listing.pauses),
            "policies": all(|listing| &listing.policies),
        }))?;
    } else if !rows.is_empty() {
        let columns = ["NODE", "WHAT", "STREAM", "GROUP", "STATE", "RULES"].map(Text);
        output.table(
            &columns,
            rows.into_iter()
                .map(|row| row.map(|text| output.cell(text)).into()),
        )?;
    } else if outcome == Outcome::Fine {
        output.text(format!(
            "No policy and no template in db {}.",
            site.dialer.db.unwrap_or(0)
        ))?;
    }
    Ok(outcome)
}

pub fn show(node: &mut Node, key: &Bytes, group: &Bytes, output: Output) -> Result<Outcome> {
    let reply = node.ask(&Request::new("STREAM.POLICY GET").words([key, group]))?;
    if output.is_json {
        output.json(&(!reply.is_nil()).then(|| to_json(&node.address, reply.record())))?;
    } else if !reply.is_nil() {
        let rows = reply.pairs().filter_map(|(name, value)| {
            let text = match value {
                Reply::Number(ms) if name.0.ends_with(b"-ms") && name.0 != b"backlog-until-ms" => {
                    format!("{ms} ({})", age(value.number()))
                }
                Reply::Number(number) => number.to_string(),
                Reply::Bytes(text) if name.0 == b"held-up" => text.as_prose(),
                value => value.bytes()?.to_string(),
            };
            Some(vec![output.cell(name), output.cell(text)])
        });
        output.table(&["FIELD", "VALUE"].map(Text), rows)?;
    }
    if !reply.is_nil() {
        return Ok(Outcome::Fine);
    }
    note(format!(
        "Group {group} of stream {key} has no policy in db {} of {}.",
        node.db, node.address
    ));
    Ok(Outcome::Trouble)
}
