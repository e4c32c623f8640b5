//! Passes what scans and measurements find to the parts that need it.

use super::Runtime;
use super::discovery::{Found, Progress};
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::host::Host;
use crate::monitor::Monitor;
use crate::stored::Kind;
use crate::stream::{Groups, Stream};
use crate::teardown::Leftovers;
use crate::work::Place;

impl Runtime {
    pub(super) fn measure(&mut self, host: &dyn Host, deadline: Deadline) {
        self.measuring.work(host, deadline, &mut |stream, groups| {
            pass_on(&mut self.monitor, &mut self.leftovers, stream, groups);
        });
    }

    pub(super) fn discover(&mut self, host: &dyn Host, deadline: Deadline) {
        let is_primary = !host.status().replica;
        let mut take = |found, key: &[u8]| -> Result<()> {
            match found {
                Found::Stored(Kind::Job) if is_primary => return self.jobs.adopt(host, key),
                Found::Stored(Kind::Policy) if is_primary => {
                    return self.policies.borrow_mut().adopt(host, key).map(drop);
                }
                Found::Stored(Kind::Job | Kind::Policy) => return Ok(()),
                Found::Stored(Kind::Trash) if is_primary => {
                    self.leftovers.notice_trash(Place::new(host.db(), key));
                }
                Found::Stored(Kind::Trash) | Found::Stream => {}
            }
            let stream = Stream::new(host, key);
            if !matches!(stream.find(), Ok(Some(_))) {
                return Ok(());
            }
            stream.unnoticed(|| {
                let groups = stream.listable_groups();
                if let Ok(groups) = &groups {
                    pass_on(&mut self.monitor, &mut self.leftovers, stream, groups);
                }
                self.measuring.take_in(stream, groups.as_ref().ok());
                Ok(())
            })
        };
        match self.discovery.work(host, deadline, &mut take) {
            Progress::Unfinished => {}
            Progress::StartedOver => self.catalog.lose_track(),
            Progress::Ended {
                has_read_stored_keys,
            } => {
                self.measuring.scan_ended();
                if has_read_stored_keys {
                    self.leftovers
                        .judge_trash(|trash| self.discovery.has_unreadable_near(trash));
                }
            }
        }
    }
}

fn pass_on(monitor: &mut Monitor, leftovers: &mut Leftovers, stream: Stream, groups: &Groups) {
    if Kind::of(stream.key).is_some() || matches!(groups, Groups::Listed(all) if all.is_empty()) {
        return;
    }
    monitor.include(stream.host.db(), stream.key);
    if let Groups::Listed(groups) = groups
        && !stream.host.status().replica
    {
        leftovers.notice_stream(stream, groups);
    }
}
