//! The items of a long array, collected over many ticks. They are kept as RESP text in small
//! blocks, so they take no more memory than the native reply, and no growing step copies them all.

use super::resp::Token;
use super::value::{Bytes, Part, Value};

const BLOCK_BYTES: usize = 16 << 10;
/// A block with less room than this is full.
const USUAL_ROW_BYTES: usize = 1 << 10;

#[derive(Default)]
pub struct Rows {
    count: usize,
    blocks: Vec<Bytes>,
}

impl Rows {
    pub fn count(&self) -> u64 {
        self.count as u64
    }

    pub fn push<'a>(&mut self, tokens: impl IntoIterator<Item = Token<'a>>) {
        self.push_with(|text| tokens.into_iter().for_each(|token| encode(token, text)));
    }

    pub fn push_raw(&mut self, row: &[u8]) {
        self.push_with(|text| text.extend_from_slice(row));
    }

    fn push_with(&mut self, write: impl FnOnce(&mut Bytes)) {
        let open = self
            .blocks
            .pop_if(|block| block.len() + USUAL_ROW_BYTES < BLOCK_BYTES);
        let mut block = open.unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES));
        write(&mut block);
        self.blocks.push(block);
        self.count += 1;
    }

    /// The array, for a [`Value::InParts`]. No rows are left.
    pub fn take_parts(&mut self) -> impl Iterator<Item = Value> + use<> {
        let Self { count, blocks } = std::mem::take(self);
        let blocks = blocks.into_iter().map(Part::Items);
        [Part::Array(count)]
            .into_iter()
            .chain(blocks)
            .map(Value::Part)
    }
}

fn encode(token: Token, text: &mut Bytes) {
    let mut line = |marker: u8, number: i64| {
        text.push(marker);
        text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        text.extend_from_slice(b"\r\n");
    };
    match token {
        Token::Nil => line(b'$', -1),
        Token::Integer(number) => line(b':', number),
        Token::Array(length) => line(b'*', length as i64),
        Token::Bytes(bytes) => {
            line(b'$', bytes.len() as i64);
            text.reserve(bytes.len() + 2);
            text.extend_from_slice(bytes);
            text.extend_from_slice(b"\r\n");
        }
    }
}
