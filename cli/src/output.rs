//! All that the program prints, but for `top`'s screen. Results go to stdout and the rest to stderr.

use std::env;
use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Cell, CellAlignment, Color, Table, presets};
use serde::Serialize;

use crate::bytes::{is_printable, safe};

/// A name in a table is cut here. JSON has it whole.
pub const NAME_BYTES: usize = 120;

#[derive(Clone, Copy)]
pub struct Output {
    pub is_json: bool,
    pub has_colour: bool,
}

pub enum Column {
    Text(&'static str),
    Number(&'static str),
}

/// A message for the person. Its loss changes no result, so a closed stderr is no error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", safe(&text.to_string()));
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        let has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb");
        Self {
            is_json,
            has_colour,
        }
    }

    pub fn text(self, text: impl Display) -> Result<()> {
        Ok(writeln!(io::stdout(), "{}", safe(&text.to_string()))?)
    }

    /// One line. JSON allows some characters that a terminal acts on, so those are escaped too.
    pub fn json(self, value: &impl Serialize) -> Result<()> {
        let mut line = String::new();
        for letter in serde_json::to_string(value)?.chars() {
            if is_printable(letter) {
                line.push(letter);
            } else {
                for unit in letter.encode_utf16(&mut [0; 2]) {
                    write!(line, "\\u{unit:04x}")?;
                }
            }
        }
        Ok(writeln!(io::stdout(), "{line}")?)
    }

    pub fn cell(self, text: impl Display) -> Cell {
        Cell::new(safe(&text.to_string()))
    }

    /// Red on a terminal.
    pub fn alarming_cell(self, text: impl Display) -> Cell {
        match self.has_colour {
            true => self.cell(text).fg(Color::Red),
            false => self.cell(text),
        }
    }

    pub fn table(
        self,
        columns: &[Column],
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Result<()> {
        let mut table = Table::new();
        let titles = columns
            .iter()
            .map(|(Column::Text(title) | Column::Number(title))| title);
        table
            .load_preset(presets::NOTHING)
            .set_header(titles)
            .add_rows(rows);
        for (laid_out, column) in table.column_iter_mut().zip(columns) {
            laid_out.set_padding((0, 2));
            if matches!(column, Column::Number(_)) {
                laid_out.set_cell_alignment(CellAlignment::Right);
            }
        }
        Ok(writeln!(io::stdout(), "{}", table.trim_fmt())?)
    }
}
