//! A job's record, and the node that runs it.

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::Outcome;
use crate::connect::{Address, Node, Problem, Record, Reply, Request};
use crate::output::{NAME_BYTES, Output, note};
use crate::units::{age, count};

#[derive(Clone)]
pub struct Job {
    pub node: Address,
    pub reply: Reply,
}

impl Job {
    /// Sends a command that answers a job's record. `None` if it has no target.
    pub fn start(node: &mut Node, request: &Request) -> Result<Option<Self>, Problem> {
        let reply = node.ask(request)?;
        Ok((!reply.is_nil()).then(|| Self {
            node: node.address.clone(),
            reply,
        }))
    }

    /// `STREAM.JOB <verb>`, which answers the record as it then is.
    pub fn send(&self, node: &mut Node, verb: &str) -> Result<Self, Problem> {
        let reply = node.ask(&Request::new("STREAM.JOB").word(verb).word(self.id()))?;
        Ok(Self {
            node: self.node.clone(),
            reply,
        })
    }

    pub fn record(&self) -> Record<'_> {
        self.reply.record()
    }

    pub fn id(&self) -> String {
        self.record().text("id").unwrap_or_default()
    }

    pub fn state(&self) -> String {
        self.record().text("state").unwrap_or_default()
    }

    pub fn has_ended(&self) -> bool {
        !["queued", "running", "paused"].contains(&self.state().as_str())
    }

    pub fn target(&self) -> String {
        let names = ["key", "group"].map(|field| self.record().bytes(field));
        let names: Vec<_> = names
            .iter()
            .flatten()
            .map(|name| name.cut(NAME_BYTES))
            .collect();
        names.join(" ")
    }

    pub fn time_left(&self) -> String {
        let record = self.record();
        match (record.text("waiting-for"), record.number("eta-ms")) {
            _ if self.has_ended() => String::new(),
            _ if self.state() == "paused" => "paused".into(),
            (Some(cause), _) if cause != "rate" => format!("waiting for {cause}"),
            (_, Some(ms)) => format!("about {} left", age(ms)),
            (_, None) => "time left unknown".into(),
        }
    }

    /// What the record says beyond its counts, a line each.
    pub fn remarks(&self) -> Vec<String> {
        let record = self.record();
        let labelled = [
            ("warning", "warning"),
            ("error", "error"),
            ("paced-because", "not rebuilt"),
        ];
        let texts = labelled
            .into_iter()
            .filter_map(|(field, label)| Some(format!("{label}: {}", record.text(field)?)));
        let skipped = record
            .get("skipped-because")
            .pairs()
            .map(|(cause, number)| format!("skipped {}: {cause}", count(number.number())));
        let orphans = record
            .number("orphans-dropped")
            .filter(|&dropped| dropped > 0);
        let orphans = orphans.map(|dropped| format!("orphans dropped: {}", count(dropped)));
        let scheduled = (record.number("scheduled").filter(|&messages| messages > 0))
            .map(|messages| format!("scheduled messages deleted with it: {}", count(messages)));
        texts
            .chain(skipped)
            .chain(orphans)
            .chain(scheduled)
            .chain(
                record.bytes("blocked-by").map(|group| {
                    format!("group {} still needs the next entry", group.cut(NAME_BYTES))
                }),
            )
            .collect()
    }

    /// Prints where the job stands. Only one that is done or under way is fine.
    pub fn report(&self, output: Output) -> Result<Outcome> {
        let record = self.record();
        if output.is_json {
            output.json(self)?;
        } else {
            let subjects = match record.text("kind").as_deref() {
                Some("safedel" | "purge" | "sweep") => "Pending entries",
                Some("redrive" | "discard") => "Dead letters",
                Some("reap") => "Consumers",
                _ => "Entries",
            };
            output.text(format!(
                "{} is {}, after {}. {subjects} affected: {}.",
                record
                    .text("id")
                    .map_or("The work".into(), |id| format!("Job {id}")),
                self.state(),
                age(record.number("elapsed-ms")),
                count(record.number("affected"))
            ))?;
            self.remarks().into_iter().for_each(note);
        }
        Ok(match self.has_ended() && self.state() != "done" {
            true => Outcome::Trouble,
            false => Outcome::Fine,
        })
    }
}

impl Serialize for Job {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let node = [("node".to_owned(), json!(self.node))];
        serializer.collect_map(node.into_iter().chain(self.record().to_json()))
    }
}
