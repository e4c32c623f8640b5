//! Appends entries for one group alone, by moving the stream's other groups past them.

use super::order::Sending;
use crate::base::error::{Result, refuse};
use crate::base::text::{count, shown};
use crate::host::require_commands;
use crate::jobs::SkipCause;
use crate::jobs::fence::is_fenced;
use crate::recovery::record::Record;
use crate::stream::{Group, GroupInfo, Groups, Id};
use crate::work::lazyfree::is_pad;

/// All are moved in one tick, at about 2 µs each.
const MOST_GROUPS: u64 = 1000;

/// The other groups during one page.
pub struct OtherGroups<'a> {
    own: Group<'a>,
    groups: Vec<GroupInfo>,
    /// Whether one has yet to read an entry, which moving it would lose.
    any_is_behind: bool,
    last_appended: Option<Id>,
}

impl<'a> OtherGroups<'a> {
    pub fn read(own: Group<'a>) -> Result<Self> {
        require_commands(own.stream.host, &[c"XGROUP"])?;
        let mut groups = match own.stream.groups_up_to(MOST_GROUPS)? {
            Groups::Listed(groups) => groups,
            Groups::TooMany(groups) => refuse!(
                "{} has {} groups, and the limit for ONLY is {}; use TO consumer",
                shown(own.stream.key),
                count(groups),
                count(MOST_GROUPS)
            ),
        };
        groups.retain(|info| info.name != own.name && !is_pad(info));
        let newest = own.stream.last_in(Id::MIN..=Id::MAX).unwrap_or(Id::MIN);
        Ok(Self {
            own,
            // A fenced group may get its old position back.
            any_is_behind: groups
                .iter()
                .any(|info| info.position < newest || is_fenced(info)),
            groups,
            last_appended: None,
        })
    }

    /// [`OtherGroups::move_past`] must follow in the same tick.
    pub fn append_unseen(&mut self, record: &Record, dry_run: bool) -> Result<Sending> {
        if self.any_is_behind {
            return Ok(Err(SkipCause::OtherGroups));
        }
        if !dry_run {
            self.last_appended = Some(self.own.stream.append(record.payload())?);
        }
        Ok(Ok(self.last_appended.unwrap_or(Id::MIN)))
    }

    pub fn move_past(self) -> Result<()> {
        let Some(last) = self.last_appended.filter(|_| !self.groups.is_empty()) else {
            return Ok(());
        };
        // The server's `lag` is the entries added less those read.
        let added = self
            .own
            .stream
            .info()?
            .entries_added
            .map(|added| added.to_string());
        let position = last.text();
        let mut args = vec![&*position];
        args.extend(
            added
                .iter()
                .flat_map(|added| [b"ENTRIESREAD", added.as_bytes()]),
        );
        for info in self.groups.iter().filter(|info| info.position < last) {
            self.own.stream.group(&info.name).manage("SETID", &args)?;
        }
        Ok(())
    }
}
