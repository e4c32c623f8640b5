//! One read, as `XREADGROUP` or `STREAM.RECEIVE` asks for it.

use super::fair_attempts::Worker;
use crate::base::value::Value;
use crate::host::Caller;
use crate::native::{ReadOptions, ReadSyntax, asks_for_new};
use crate::stream::ReadEntry;

pub const NEW_ENTRIES: &[u8] = b">";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Native,
    /// One stream, with each entry's delivery count.
    Receive,
}

impl Form {
    pub fn empty_answer(self) -> Value {
        match self {
            Form::Native => Value::NilArray,
            Form::Receive => Value::Array(Vec::new()),
        }
    }

    pub fn entry(self, mut entry: ReadEntry, deliveries: u64) -> Value {
        if self == Form::Receive {
            entry.figures.push(deliveries.cast_signed());
        }
        entry.into_value()
    }
}

#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub form: Form,
    pub group: &'a [u8],
    pub consumer: &'a [u8],
    /// The ID of the client. `None` for a script.
    pub connection: Option<u64>,
    pub options: ReadOptions,
    /// It has no `COUNT`, in a transaction or a script whose next command may rely on that.
    pub takes_all: bool,
    pub keys: &'a [&'a [u8]],
    /// One for each key.
    pub ids: &'a [&'a [u8]],
}

impl<'a> Read<'a> {
    /// `args` lacks the command's name, which `syntax` counts.
    pub fn native(syntax: &ReadSyntax, args: &'a [&'a [u8]], caller: &dyn Caller) -> Self {
        let (keys, ids) = args[syntax.keys.start - 1..].split_at(syntax.keys.len());
        Self {
            form: Form::Native,
            group: args[syntax.group - 1],
            consumer: args[syntax.group],
            options: syntax.options,
            connection: caller.connection(),
            takes_all: syntax.options.count.is_none() && !caller.can_wait(),
            keys,
            ids,
        }
    }

    pub fn receive(
        key: &'a [&'a [u8]],
        group: &'a [u8],
        consumer: &'a [u8],
        connection: Option<u64>,
        options: ReadOptions,
    ) -> Self {
        Self {
            form: Form::Receive,
            group,
            consumer,
            connection,
            options,
            takes_all: false,
            keys: key,
            ids: &[NEW_ENTRIES],
        }
    }

    /// Whether due entries are for it.
    pub fn is_plain(&self) -> bool {
        !self.options.no_ack && self.options.claim_ms.is_none()
    }

    /// `None` where a last attempt cannot be followed to its end, or does not come alone.
    pub fn worker(&self) -> Option<Worker<'a>> {
        let connection = self
            .connection
            .filter(|_| !self.takes_all || !self.ids.iter().any(|id| asks_for_new(id)))?;
        Some(Worker {
            consumer: self.consumer,
            connection,
        })
    }

    /// Gives `run` the arguments of a native read of these streams that does not block.
    pub fn with_native_args<T>(&self, count: Option<u64>, run: impl FnOnce(&[&[u8]]) -> T) -> T {
        let mut texts = [itoa::Buffer::new(); 4];
        let numbers: [(&[u8], _); 4] = [
            (b"COUNT", count),
            (b"CLAIM", self.options.claim_ms),
            (b"MAXCOUNT", self.options.max_count),
            (b"MAXSIZE", self.options.max_size),
        ];
        let mut args = Vec::with_capacity(9 + 2 * self.keys.len());
        args.extend([b"GROUP", self.group, self.consumer]);
        for ((option, number), text) in numbers.into_iter().zip(&mut texts) {
            if let Some(number) = number {
                args.extend([option, text.format(number).as_bytes()]);
            }
        }
        args.extend(self.options.no_ack.then_some(&b"NOACK"[..]));
        args.push(b"STREAMS");
        args.extend(self.keys.iter().chain(self.ids));
        run(&args)
    }
}
