//! A job as a hash, from which it carries on after a restart, a failover or a slot migration.

use super::{Counts, Origin, Record, State, Task};
use crate::error::{Result, refuse};
use crate::stored::{self, Fields, Kind};
use crate::text::printable;
use crate::value::Bytes;

/// Rebuilds a task from its stored fields.
pub type Restore = fn(&Fields) -> Result<Box<dyn Task>>;

fn request(task: &dyn Task) -> Fields {
    let mut fields = Fields::default();
    fields.put("form", task.form().as_bytes());
    fields.put("key", task.subject().key);
    fields.put("group", task.subject().group);
    task.options(&mut fields);
    fields
}

/// The name follows from the request alone, so a repeated command finds its job even on a
/// server that has only just taken over.
pub fn state_key(task: &dyn Task) -> Bytes {
    Kind::Job.key(task.subject().key, &stored::digest(request(task).flat()))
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

fn put_changing(fields: &mut Fields, record: &Record, task: &dyn Task) {
    fields.put_flag("paused", record.state == State::Paused);
    fields.put_number("examined", record.counts.examined);
    fields.put_number("affected", record.counts.affected);
    fields.put_number("skipped", record.counts.skipped);
    fields.put_number("orphans-dropped", record.counts.orphans_dropped);
    task.progress(fields);
}

pub struct StoredJob {
    pub origin: Origin,
    pub state: State,
    pub counts: Counts,
    pub task: Box<dyn Task>,
}

impl StoredJob {
    pub fn read(key: &[u8], fields: &Fields, restore: Restore) -> Result<Self> {
        let task = restore(fields)?;
        if state_key(&*task) != key {
            refuse!("its name does not match the request that it holds");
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
                total: fields.optional_number("total")?,
                examined: fields.number("examined")?,
                affected: fields.number("affected")?,
                skipped: fields.optional_number("skipped")?,
                orphans_dropped: fields.optional_number("orphans-dropped")?,
                blocked_by: None,
            },
            task,
        })
    }
}
