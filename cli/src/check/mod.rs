//! `safestream check`. Each file here looks at one side of a node, and gives its verdicts.

mod groups;
mod rules;
mod server;
mod shards;
mod users;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::Outcome;
use crate::connect::{Address, Dialer, Node, Problem, Site, dotted};
use crate::output::Output;
use crate::units::counted;

/// Of one check on one node. JSON has all.
const FAULTS_SHOWN: usize = 5;

#[derive(Serialize)]
struct Verdict {
    check: &'static str,
    /// `None` if the node would not tell.
    ok: Option<bool>,
    /// Lines for `redis-cli` where commands can mend it, and otherwise a sentence.
    fix: Option<String>,
    detail: Option<String>,
}

impl Verdict {
    fn fine(check: &'static str) -> Self {
        Self {
            check,
            ok: Some(true),
            fix: None,
            detail: None,
        }
    }

    fn fault(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            check,
            ok: Some(false),
            fix: Some(fix.into()),
            detail: Some(detail.into()),
        }
    }

    fn unknown(check: &'static str, detail: impl Into<String>) -> Self {
        Self {
            check,
            ok: None,
            fix: None,
            detail: Some(detail.into()),
        }
    }

    fn fine_unless(check: &'static str, verdicts: Vec<Self>) -> Vec<Self> {
        if verdicts.is_empty() {
            vec![Self::fine(check)]
        } else {
            verdicts
        }
    }

    /// A command that is not to be had leaves only these checks open. Any other problem, such as loading, is the whole node's.
    fn or_unknown(
        checks: &[&'static str],
        verdicts: Result<Vec<Self>, Problem>,
    ) -> Result<Vec<Self>, Problem> {
        match verdicts {
            Err(problem) if matches!(problem.code.as_deref(), Some("NOPERM" | "ERR")) => Ok(checks
                .iter()
                .map(|check| Self::unknown(check, problem.cause.clone()))
                .collect()),
            verdicts => verdicts,
        }
    }
}

#[derive(Serialize)]
struct Row {
    node: Address,
    #[serde(flatten)]
    verdict: Verdict,
}

/// What can be judged of one node alone, and what has to be compared with the others.
struct Visit {
    node: Address,
    module_version: Option<u64>,
    templates: Option<shards::Shared>,
    verdicts: Vec<Verdict>,
}

fn visit(mut node: Node, site: &Site) -> Result<Visit, Problem> {
    let mut verdicts = server::check(&mut node)?;
    verdicts.extend(users::check(&mut node)?);
    let mut templates = None;
    if site.primaries().any(|primary| *primary == node.address) {
        let checked = groups::check(&mut node, site.dialer.db).map(|(verdicts, found)| {
            templates = found;
            verdicts
        });
        verdicts.extend(Verdict::or_unknown(groups::CHECKS, checked)?);
    }
    Ok(Visit {
        node: node.address,
        module_version: node.module_version,
        templates,
        verdicts,
    })
}

fn module(version: Option<u64>, newest: u64) -> Verdict {
    match version {
        None => Verdict::fault(
            "module",
            "The module is not loaded, so nothing guards this node and no rule applies on it. Put this line in its configuration, and restart it. A managed service cannot load it.",
            "loadmodule /usr/lib/redis/modules/libsafestream.so",
        ),
        Some(version) if version < newest => Verdict::fault(
            "module",
            format!(
                "Its module is {}, and would not apply what is new in {}.",
                dotted(version),
                dotted(newest)
            ),
            format!(
                "Install safestream {} on this node, and restart it",
                dotted(newest)
            ),
        ),
        Some(_) => Verdict::fine("module"),
    }
}

fn own_version() -> u64 {
    let parts = env!("CARGO_PKG_VERSION").split('.').take(3);
    parts.fold(0, |number, part| number * 100 + part.parse().unwrap_or(0))
}

pub fn run(dialer: &Dialer, output: Output) -> Result<Outcome> {
    let (mut visits, mut problems) = (Vec::new(), Vec::new());
    match Site::discover(dialer) {
        Ok(site) => {
            for answer in site.ask_every_member(|node| visit(node, &site)) {
                answer.map_or_else(|problem| problems.push(problem), |visit| visits.push(visit));
            }
            problems.extend(site.gap());
            if site.is_cluster() {
                compare_templates(&mut visits);
            }
        }
        Err(problem) => problems.push(problem),
    }
    let is_complete = problems.is_empty();
    let newest = visits
        .iter()
        .filter_map(|visit| visit.module_version)
        .fold(own_version(), u64::max);
    let mut rows = Vec::from_iter(problems.into_iter().map(|problem| Row {
        node: problem.node,
        verdict: Verdict {
            ok: Some(false),
            ..Verdict::unknown("reachable", problem.cause)
        },
    }));
    for visit in visits {
        let verdicts = [module(visit.module_version, newest)]
            .into_iter()
            .chain(visit.verdicts);
        rows.extend(verdicts.map(|verdict| Row {
            node: visit.node.clone(),
            verdict,
        }));
    }
    match output.is_json {
        true => output.json(&rows)?,
        false => output.text(text(&rows))?,
    }
    Ok(match rows.iter().any(|row| row.verdict.ok == Some(false)) {
        _ if !is_complete => Outcome::Failed,
        true => Outcome::Trouble,
        false => Outcome::Fine,
    })
}

fn compare_templates(visits: &mut [Visit]) {
    let shards = Vec::from_iter(visits.iter().filter_map(|visit| visit.templates.clone()));
    for visit in visits {
        let own = visit.templates.iter();
        visit
            .verdicts
            .extend(own.flat_map(|own| own.compare(&shards)));
    }
}

fn text(rows: &[Row]) -> String {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    rows.iter()
        .for_each(|row| by_node.entry(&row.node).or_default().push(&row.verdict));
    let mut lines = Vec::new();
    for (node, verdicts) in by_node {
        lines.push(format!("== {node}"));
        for alike in verdicts.chunk_by(|one, next| one.check == next.check) {
            for Verdict {
                check,
                ok,
                fix,
                detail,
            } in alike.iter().take(FAULTS_SHOWN)
            {
                let word = ok.map_or("unknown", |ok| if ok { "ok" } else { "FAIL" });
                let detail = detail
                    .as_ref()
                    .map_or(String::new(), |detail| format!(": {detail}"));
                lines.push(format!("{word:<8} {check}{detail}"));
                lines.extend(
                    fix.iter()
                        .flat_map(|fix| fix.lines())
                        .map(|line| format!("{:11}{line}", "")),
                );
            }
            if alike.len() > FAULTS_SHOWN {
                lines.push(format!(
                    "{:8} and {} more like these, which --json lists",
                    "",
                    alike.len() - FAULTS_SHOWN
                ));
            }
        }
        lines.push(String::new());
    }
    let number = |ok| rows.iter().filter(|row| row.verdict.ok == ok).count() as u64;
    lines.push(match (number(Some(false)), number(None)) {
        (0, 0) => "Ready.".into(),
        (0, unknown) => format!("Ready as far as could be seen, with {} unknown.", counted(unknown, "point", "points")),
        (faults, _) => format!(
            "Not ready: {} to mend. Send each command to its node. Put settings and users in its configuration too, or a restart undoes them.",
            counted(faults, "point", "points")
        ),
    });
    lines.join("\n")
}
