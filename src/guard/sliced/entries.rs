//! `XRANGE`, `XREVRANGE`, and an `XREAD` that does not block.

use super::cannot_wait;
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::resp::Token;
use crate::base::rows::Rows;
use crate::base::value::{Bytes, Part, Value};
use crate::catalog::Scope;
use crate::guard::Request;
use crate::host::{Direction, Host, WorkLimit};
use crate::stream::{Id, Span, Stream};
use crate::work::Query;
use std::ops::ControlFlow;

const WORK_PER_PAGE: u64 = 32 << 10;

struct StreamRead {
    key: Bytes,
    /// `None` once all is read.
    remaining: Option<Span>,
    count: u64,
    rows: Rows,
}

impl StreamRead {
    fn read_page(&mut self, host: &dyn Host, direction: Direction) {
        let (Some(ids), limit) = (self.remaining.take(), WorkLimit::new(host, WORK_PER_PAGE))
        else {
            return;
        };
        host.entries(&self.key, ids.ids(), direction, &mut |entry| {
            let (id, fields) = (entry.id(), entry.payload());
            let text = id.text();
            let head = [
                Token::Array(2),
                Token::Bytes(&text),
                Token::Array(fields.len()),
            ];
            self.rows
                .push(head.into_iter().chain(fields.iter().map(Token::Bytes)));
            if self.rows.count() < self.count {
                if !limit.is_reached() {
                    return ControlFlow::Continue(());
                }
                self.remaining = match direction {
                    Direction::OldestFirst => id.next().map(|first| Span { first, ..ids }),
                    Direction::NewestFirst => id.previous().map(|last| Span { last, ..ids }),
                };
            }
            ControlFlow::Break(())
        });
    }
}

pub struct EntryRead {
    streams: Vec<StreamRead>,
    /// The streams before this one are read.
    current: usize,
    direction: Direction,
    names_streams: bool,
}

impl EntryRead {
    pub fn start(host: &dyn Host, request: &Request, _can_wait: bool) -> Result<Box<dyn Query>> {
        let mut streams = Vec::new();
        for target in &request.targets {
            // This counts as a use of the key, and fails for another type, as the native read does.
            host.read(c"XLEN", &[target.key])?;
            // The read ends at the entry that is newest now, so that it ends however fast new ones come.
            let newest = Stream::new(host, target.key).last_in(Id::MIN..=Id::MAX);
            if let (Scope::Entries { ids, count }, Some(newest)) = (target.scope, newest) {
                let remaining = Some(Span {
                    last: ids.last.min(newest),
                    ..ids
                });
                streams.push(StreamRead {
                    key: target.key.to_vec(),
                    remaining,
                    count,
                    rows: Rows::default(),
                });
            }
        }
        let direction = if request.command.native == c"XREVRANGE" {
            Direction::NewestFirst
        } else {
            Direction::OldestFirst
        };
        Ok(Box::new(Self {
            streams,
            current: 0,
            direction,
            names_streams: request.command.native == c"XREAD",
        }))
    }

    fn answer(&mut self) -> Value {
        self.streams.retain(|stream| stream.rows.count() > 0);
        let mut parts = match (self.names_streams, self.streams.len()) {
            (true, 0) => return Value::NilArray,
            (false, 0) => return Value::Array(Vec::new()),
            (true, count) => vec![Value::Part(Part::Streams(count))],
            (false, _) => Vec::new(),
        };
        for mut stream in self.streams.drain(..) {
            parts.extend(
                self.names_streams
                    .then_some(Value::Part(Part::StreamName(stream.key))),
            );
            parts.extend(stream.rows.take_parts());
        }
        Value::InParts(parts)
    }
}

impl Query for EntryRead {
    fn step(&mut self, host: &dyn Host, _: Deadline) -> Result<Option<Value>> {
        let Some(stream) = self.streams.get_mut(self.current) else {
            return Ok(Some(self.answer()));
        };
        // No event tells the watch of a `SET` over a stream.
        Stream::new(host, &stream.key).require()?;
        stream.read_page(host, self.direction);
        self.current += usize::from(stream.remaining.is_none());
        Ok(None)
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        Err(cannot_wait())
    }
}
