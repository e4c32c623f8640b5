//! What a stream has besides its entries and groups: its ID counters and its own settings.

use crate::base::error::{Result, refuse};
use crate::base::resp::{Malformed, Node};
use crate::base::text::printable;
use crate::base::value::Bytes;
use crate::stream::{Id, Stream};
use std::collections::BTreeMap;

/// These count the producers' use of `XADD … IDMP`. No command can set what the server remembers.
const IDEMPOTENCE_FIELDS: [&str; 2] = ["pids-tracked", "iids-added"];
/// Each option of a command, and the field that it sets.
type Options = [(&'static str, &'static str); 2];
const XSETID_OPTIONS: Options = [
    ("ENTRIESADDED", "entries-added"),
    ("MAXDELETEDID", "max-deleted-entry-id"),
];
const XCFGSET_OPTIONS: Options = [
    ("IDMP-DURATION", "idmp-duration"),
    ("IDMP-MAXSIZE", "idmp-maxsize"),
];

/// Every plain field of `XINFO STREAM` but those about memory layout. That includes the fields of
/// servers yet to come, so a copy that lacks their state is noticed.
pub struct Header(BTreeMap<String, Bytes>);

impl Header {
    pub fn read(stream: Stream) -> Result<Self> {
        let reply = stream.host.read(c"XINFO", &[b"STREAM", stream.key])?;
        let mut fields = BTreeMap::new();
        reply.reader().scalar_fields(|name, value| {
            let text = match value {
                _ if name.starts_with(b"radix-tree-") => return Ok(()),
                Node::Integer(number) => number.to_string().into_bytes(),
                other => other.bytes().unwrap_or_default().to_vec(),
            };
            fields.insert(printable(name), text);
            Ok(())
        })?;
        Ok(Self(fields))
    }

    fn last_id(&self) -> Result<Id> {
        let text = self.0.get("last-generated-id");
        Ok(text.and_then(|text| Id::parse(text)).ok_or(Malformed)?)
    }

    pub fn require_copyable(&self, last_pending: Option<&Id>) -> Result<()> {
        let is_used = |field: &&str| self.0.get(*field).is_some_and(|count| count != b"0");
        if IDEMPOTENCE_FIELDS.iter().any(is_used) {
            refuse!(
                "its producers use XADD with IDMP, and a copy would forget what they have sent"
            );
        }
        // A producer could still add such an ID, and its placeholder would hide the entry.
        if last_pending > Some(&self.last_id()?) {
            refuse!("an ID is pending that lies beyond the stream's last one");
        }
        Ok(())
    }

    /// The options that this server has, with this stream's values.
    fn words(&self, options: Options) -> Vec<&[u8]> {
        let pair = |(option, field): (&'static str, &str)| {
            Some([option.as_bytes(), &self.0.get(field)?[..]])
        };
        options.into_iter().filter_map(pair).flatten().collect()
    }

    /// Gives the header to `copy`, and refuses unless that then has the same.
    pub fn write(&self, copy: Stream) -> Result<()> {
        let (last_id, host) = (self.last_id()?.text(), copy.host);
        host.write(
            c"XSETID",
            &[&[copy.key, &last_id], &self.words(XSETID_OPTIONS)[..]].concat(),
        )?;
        let (mut copied, settings) = (Self::read(copy)?, self.words(XCFGSET_OPTIONS));
        if copied.words(XCFGSET_OPTIONS) != settings {
            host.write(c"XCFGSET", &[&[copy.key], &settings[..]].concat())?;
            copied = Self::read(copy)?;
        }
        match self
            .0
            .iter()
            .find(|(field, value)| copied.0.get(*field) != Some(value))
        {
            Some((field, _)) => refuse!("the stream's {field} cannot be set on a copy"),
            None => Ok(()),
        }
    }
}
