//! The dead-letter record: eight fields in a fixed order, then the original fields. It is read
//! by position, so an original field may itself begin with `dlq:`.

use crate::base::value::Strings;
use crate::host::Entry;
use crate::stream::Id;

pub const HEADER: [&[u8]; 8] = [
    b"dlq:source",
    b"dlq:source_id",
    b"dlq:group",
    b"dlq:consumer",
    b"dlq:retry_count",
    b"dlq:last_delivered_ms",
    b"dlq:reason",
    b"dlq:payload",
];
pub const INTACT: &[u8] = b"intact";
pub const LOST: &[u8] = b"lost";

/// An entry of a dead-letter queue that is one of ours.
pub struct Record {
    pub source_id: Id,
    fields: Strings,
}

impl Record {
    /// Reads the header only. `None` for any other entry.
    pub fn read(entry: &mut dyn Entry) -> Option<Self> {
        if entry.field_count() < HEADER.len() {
            return None;
        }
        let mut fields = Strings::with_capacity(2 * entry.field_count().min(64), 384);
        entry.read_fields(HEADER.len(), &mut fields);
        let record = Self {
            source_id: Id::parse(fields.get(3)?)?,
            fields,
        };
        let has_payload = entry.field_count() > HEADER.len();
        let is_ours = record.fields.iter().step_by(2).eq(HEADER)
            && record.value(7) == if has_payload { INTACT } else { LOST };
        is_ours.then_some(record)
    }

    pub fn read_payload(&mut self, entry: &mut dyn Entry) {
        entry.read_fields(usize::MAX, &mut self.fields);
    }

    fn value(&self, field: usize) -> &[u8] {
        self.fields.get(2 * field + 1).unwrap_or_default()
    }

    pub fn source(&self) -> &[u8] {
        self.value(0)
    }

    pub fn group(&self) -> &[u8] {
        self.value(2)
    }

    pub fn reason(&self) -> &[u8] {
        self.value(6)
    }

    pub fn is_intact(&self) -> bool {
        self.value(7) == INTACT
    }

    /// The original fields, once [`Record::read_payload`] has read them.
    pub fn payload(&self) -> impl Iterator<Item = &[u8]> {
        self.fields.iter().skip(2 * HEADER.len())
    }

    pub fn weight(&self) -> usize {
        self.fields.weight()
    }

    pub fn into_fields(self) -> Strings {
        self.fields
    }
}
