//! Which task each stored form stands for.

use crate::base::error::{Result, refuse};
use crate::base::text::shown;
use crate::recovery::{Redrive, Sweep};
use crate::stored::Fields;
use crate::teardown::{DeleteConsumer, DeleteGroup, DeleteKey, Purge, Trim};
use crate::work::jobs::Task;

pub fn restore_task(fields: &Fields) -> Result<Box<dyn Task>> {
    let form = fields.bytes("form")?;
    Ok(match std::str::from_utf8(form).unwrap_or_default() {
        DeleteKey::FORM => Box::new(DeleteKey::restore(fields)?),
        DeleteGroup::FORM => Box::new(DeleteGroup::restore(fields)?),
        DeleteConsumer::FORM => Box::new(DeleteConsumer::restore(fields)?),
        Purge::FORM => Box::new(Purge::restore(fields)?),
        Trim::FORM => Box::new(Trim::restore(fields)?),
        Sweep::FORM => Box::new(Sweep::restore(fields)?),
        Redrive::FORM => Box::new(Redrive::restore(fields)?),
        _ => refuse!("it holds a job of the unknown form {}", shown(form)),
    })
}
