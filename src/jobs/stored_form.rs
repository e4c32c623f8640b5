//! A job as a hash, from which it carries on after a restart, a failover or a slot migration.

use super::{Counts, Dropped, Origin, Record, SkipCause, State, Task};
use crate::base::error::{Result, refuse};
use crate::base::text::{printable, shown};
use crate::base::value::Bytes;
use crate::stored::{self, Fields, Kind, Loader};
use crate::work::Subject;
use std::collections::BTreeMap;

pub struct JobKind {
    /// The value of the stored field `form`.
    pub form: &'static str,
    /// One for each version of this form, from 1 on.
    pub loaders: &'static [Loader<Box<dyn Task>>],
}

pub fn load_task(kinds: &[JobKind], fields: &Fields) -> Result<Box<dyn Task>> {
    let form = fields.bytes("form")?;
    match kinds.iter().find(|kind| kind.form.as_bytes() == form) {
        Some(kind) => fields.load(kind.loaders),
        None => refuse!("it holds a job of the unknown form {}", shown(form)),
    }
}

fn bare_request(form: &str, subject: Subject) -> Fields {
    let mut fields = Fields::default();
    fields.put("form", form.as_bytes());
    fields.put("key", subject.key);
    fields.put("group", subject.group);
    fields
}

fn request(task: &dyn Task) -> Fields {
    let mut fields = bare_request(task.form(), task.subject());
    task.options(&mut fields);
    fields
}

fn key_of(request: &Fields, subject: Subject) -> Bytes {
    Kind::Job.key(subject.key, &stored::digest(request.flat()))
}

/// The name follows from the request alone, so a repeated command finds its job even on a
/// server that has only just taken over.
pub fn state_key(task: &dyn Task) -> Bytes {
    key_of(&request(task), task.subject())
}

/// The [`state_key`] of a job that has no options.
pub fn bare_request_key(form: &str, subject: Subject) -> Bytes {
    key_of(&bare_request(form, subject), subject)
}

pub fn whole(record: &Record, task: &dyn Task) -> Fields {
    let mut fields = request(task);
    fields.put("id", record.origin.id.as_bytes());
    fields.put_number("started-ms", record.origin.started_ms);
    fields.put("started-by", record.origin.started_by.as_bytes());
    fields.put("user", record.origin.user.as_deref());
    fields.put_number("total", record.counts.total);
    put_changing(&mut fields, record, task);
    fields
}

pub fn changing(record: &Record, task: &dyn Task) -> Fields {
    let mut fields = Fields::default();
    put_changing(&mut fields, record, task);
    fields
}

pub fn pause(is_paused: bool) -> Fields {
    let mut fields = Fields::default();
    fields.put_flag("paused", is_paused);
    fields
}

fn put_changing(fields: &mut Fields, record: &Record, task: &dyn Task) {
    fields.put_flag("paused", record.state == State::Paused);
    fields.put_number("examined", record.counts.examined);
    fields.put_number("affected", record.counts.affected);
    fields.put_number("skipped", record.counts.skipped);
    fields.put_number("orphans-dropped", record.counts.orphans_dropped);
    for (cause, count) in record.counts.skip_causes() {
        fields.put_number(&format!("skipped:{cause}"), count);
    }
    if let Some(dropped) = &record.counts.last_dropped {
        dropped.store(fields);
    }
    task.progress(fields);
}

pub struct StoredJob {
    pub origin: Origin,
    pub state: State,
    pub counts: Counts,
    pub task: Box<dyn Task>,
}

impl StoredJob {
    pub fn read(key: &[u8], fields: &Fields, kinds: &[JobKind]) -> Result<Self> {
        let task = load_task(kinds, fields)?;
        if state_key(&*task) != key {
            refuse!("its name does not match the request that it holds");
        }
        let mut skipped_because = BTreeMap::new();
        for (cause, word) in SkipCause::WORDS {
            let count = fields.optional_number(&format!("skipped:{word}"))?;
            skipped_because.extend(count.map(|count| (cause, count)));
        }
        Ok(Self {
            origin: Origin {
                id: printable(fields.bytes("id")?),
                started_ms: fields.number("started-ms")?,
                started_by: printable(fields.bytes("started-by")?),
                user: fields.optional("user").map(<[u8]>::to_vec),
                dry_run: false,
            },
            state: if fields.flag("paused")? {
                State::Paused
            } else {
                State::Queued
            },
            counts: Counts {
                scheduled: None,
                total: fields.optional_number("total")?,
                examined: fields.number("examined")?,
                affected: fields.number("affected")?,
                skipped: fields.optional_number("skipped")?,
                orphans_dropped: fields.optional_number("orphans-dropped")?,
                blocked_by: None,
                paced_because: None,
                warning: None,
                skipped_because,
                last_dropped: Dropped::load(fields)?,
            },
            task,
        })
    }
}
