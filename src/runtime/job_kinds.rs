//! Every kind of job that has a stored form.

use crate::recovery::{Discard, Redrive, Sweep};
use crate::teardown::{DeleteConsumer, DeleteGroup, DeleteKey, Purge, Reap, Trim};
use crate::work::jobs::JobKind;

pub const JOB_KINDS: &[JobKind] = &[
    DeleteKey::KIND,
    DeleteGroup::KIND,
    DeleteConsumer::KIND,
    Purge::KIND,
    Reap::KIND,
    Trim::KIND,
    Sweep::KIND,
    Redrive::KIND,
    Discard::KIND,
];
