//! `safestream apply`. Every node checks every entry before the first write.

mod file;
#[cfg(test)]
mod generated_files;
mod plan;
mod step;

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use serde_json::json;

use crate::Outcome;
use crate::connect::{Dialer, Site};
use crate::output::{Output, note};
use crate::prompt::{Consent, UNCHANGED, confirm, say_on_interrupt};
use crate::rules::Subject;
use crate::units::counted;
use file::Wishes;
use plan::{Manner, Plan, Refusal};
use step::Step;

const EXTRAS_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML file of [[template]] and [[policy]] tables
    file: PathBuf,
    /// Also remove the database's policies and templates that the file lacks
    #[arg(long)]
    prune: bool,
    /// Change nothing, and exit 1 if a node differs from the file. It needs no right to write
    #[arg(long, conflicts_with_all = ["yes", "dry_run"])]
    check: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Arguments {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        say_on_interrupt(UNCHANGED);
        let prepare = || -> Result<_> {
            let (wishes, site) = (file::read(&self.file)?, Site::discover(dialer)?);
            site.require_same_primaries()?;
            Ok((self.plan(&site, &wishes)?, site))
        };
        let (steps, site) = prepare().map_err(|error| anyhow!("{error:#}\n{UNCHANGED}"))?;
        let differs = !self.consent.dry_run && !steps.is_empty();
        let will_write = differs && !self.check;
        for step in &steps {
            match output.is_json {
                false => output.text(step.diff())?,
                true if will_write && !self.consent.yes => note(step.diff()),
                true => {}
            }
        }
        let is_applied = will_write && (self.consent.yes || confirm()?);
        if is_applied {
            write(&site, &steps)?;
        }
        let changes = counted(steps.len() as u64, "change", "changes");
        match (output.is_json, is_applied) {
            (true, _) => output.json(&json!({"applied": is_applied, "changes": steps}))?,
            (false, true) => output.text(format!("Applied {changes}."))?,
            (false, false) if steps.is_empty() => {
                output.text("Every primary has what the file says.")?
            }
            (false, false) => output.text(format!("{changes} not applied."))?,
        }
        Ok(if differs && !is_applied {
            Outcome::Trouble
        } else {
            Outcome::Fine
        })
    }

    fn plan(&self, site: &Site, wishes: &Wishes) -> Result<Vec<Step>> {
        let owner = |subject: &Subject| match subject {
            Subject::Template { .. } => Ok(None),
            Subject::Policy { key, .. } => site.owner_of(key).map(Some),
        };
        let mistake =
            |line, cause: String| format!("{}, line {line}: {cause}", self.file.display());
        for (subject, wanted) in wishes {
            owner(subject).map_err(|problem| {
                anyhow!(mistake(wanted.line, format!("{subject}: {problem}")))
            })?;
        }
        let plans = site.ask_each(|mut node| {
            let address = node.address.clone();
            let is_local = |subject: &Subject| {
                owner(subject).is_ok_and(|owner| owner.is_none_or(|owner| *owner == address))
            };
            Plan::make(
                &mut node,
                wishes,
                is_local,
                Manner {
                    is_pruning: self.prune,
                    has_dry_runs: !self.check,
                },
            )
        });
        let (mut all, mut complaints) = (Plan::default(), Vec::new());
        for plan in plans {
            match plan {
                Ok(plan) => {
                    all.steps.extend(plan.steps);
                    all.refusals.extend(plan.refusals);
                    all.extras.extend(plan.extras);
                }
                Err(problem) => complaints.push(problem.to_string()),
            }
        }
        all.refusals.sort_by_key(|refusal| refusal.line);
        all.refusals.dedup_by_key(|refusal| refusal.line);
        let refused = |Refusal {
                           line,
                           subject,
                           problem,
                       }| mistake(line, format!("{subject}: {problem}"));
        complaints.extend(all.refusals.into_iter().map(refused));
        if !complaints.is_empty() {
            bail!(complaints.join("\n"));
        }
        mention(all.extras);
        Ok(all.steps)
    }
}

fn mention(mut extras: Vec<Subject>) {
    extras.sort();
    extras.dedup();
    for subject in extras.iter().take(EXTRAS_SHOWN) {
        note(format!(
            "Not in the file, and left alone without --prune: {subject}"
        ));
    }
    if extras.len() > EXTRAS_SHOWN {
        note(format!("And {} more.", extras.len() - EXTRAS_SHOWN));
    }
}

fn write(site: &Site, steps: &[Step]) -> Result<()> {
    const AGAIN: &str = "Apply the file again for the rest.";
    site.require_same_primaries()
        .map_err(|problem| anyhow!("{problem}\n{UNCHANGED}"))?;
    say_on_interrupt(format!("Some changes may have been made. {AGAIN}"));
    let mut made = 0;
    for of_node in steps.chunk_by(|one, next| one.node == next.node) {
        let outcome = site.open(&of_node[0].node).and_then(|mut node| {
            of_node
                .iter()
                .try_for_each(|step| node.ask_patiently(&step.request).map(|_| made += 1))
        });
        if let Err(problem) = outcome {
            bail!(
                "{}: {problem}\n{made} of {} changes were made. {AGAIN}",
                steps[made].subject,
                steps.len()
            );
        }
    }
    (site.require_same_primaries()).map_err(|problem| {
        anyhow!(
            "{problem}\nThe changes may have been lost with the old primary. Apply the file again."
        )
    })
}
