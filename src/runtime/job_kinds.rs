//! Every kind of job that has a stored form.

use crate::jobs::JobKind;
use crate::recovery::{Discard, Redrive, Sweep};
use crate::teardown::{DeleteConsumer, DeleteGroup, DeleteKey, Purge, Reap, Trim};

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
