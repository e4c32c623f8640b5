//! Passes what the catalog finds to the parts that act on it.

use crate::base::error::Result;
use crate::catalog::Listener;
use crate::guard::{Guard, pad_if_expiring};
use crate::host::Host;
use crate::inspect::EvictionWarning;
use crate::jobs::Jobs;
use crate::lease;
use crate::policy::Policies;
use crate::schedule::{self, Schedules};
use crate::stored::Kind;
use crate::stream::{GroupInfo, Groups, Stream};
use crate::teardown::Leftovers;
use crate::work::Place;
use crate::work::lazyfree::is_pad;
use std::cell::RefCell;

pub struct CatalogListener<'a> {
    pub guard: &'a Guard,
    pub eviction_warning: &'a mut EvictionWarning,
    pub jobs: &'a mut Jobs,
    pub policies: &'a RefCell<Policies>,
    pub leftovers: &'a mut Leftovers,
    pub schedules: &'a Schedules,
}

impl Listener for CatalogListener<'_> {
    fn measured_stream(&mut self, stream: Stream, groups: &Groups) {
        pad_if_expiring(self.guard, stream);
        if let Groups::Listed(groups) = groups {
            // It was about to expire, and may have been given more time.
            if groups.iter().any(is_pad) && Kind::of(stream.key).is_none() {
                self.leftovers.notice_stream(stream, groups);
            }
            self.eviction_warning.check(stream, groups);
        }
    }

    fn found_stored_key(&mut self, host: &dyn Host, kind: Kind, key: &[u8]) -> Result<()> {
        match kind {
            Kind::Job => self.jobs.adopt(host, key),
            Kind::Policy => self.policies.borrow_mut().found(host, key),
            Kind::Templates => self.policies.borrow_mut().template_store().found(host, key),
            Kind::Notes => lease::remove_if_orphaned(host, key),
            Kind::Scheduled => self.schedules.found(host, key),
            Kind::DueTimes => schedule::remove_if_orphaned(host, key),
            Kind::Trash | Kind::Copy => {
                self.leftovers.notice_trash(Place::new(host.db(), key));
                Ok(())
            }
        }
    }

    fn slots_have_changed(&mut self, host: &dyn Host) {
        self.policies.borrow_mut().slots_have_changed(host.now());
    }

    fn found_stream(&mut self, stream: Stream, groups: &[GroupInfo]) {
        self.leftovers.notice_stream(stream, groups);
    }

    fn found_everything(&mut self, host: &dyn Host, may_hide_job: &dyn Fn(&Place) -> bool) {
        self.leftovers.check_seen_trash(host.now(), may_hide_job);
    }
}
