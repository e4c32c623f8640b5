//! `safestream trim`.

use super::preview::groups_in_scope;
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Record, Request};
use crate::jobs::{Change, Manner};
use crate::native::teardown::{LocalJob, trim};
use crate::output::NAME_BYTES;
use crate::units::{counted, parse_duration};

#[derive(clap::Args)]
pub struct Trim {
    /// The stream
    pub key: Bytes,
    /// Only those beyond this length, or beyond --max-age. A stream with no groups needs one of the two
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    max_length: Option<u64>,
    /// Only those older than this, or beyond --max-length
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_age: Option<u64>,
    #[command(flatten)]
    pub manner: Manner,
}

impl Change for Trim {
    fn request(&self) -> Request {
        Request::new("STREAM.TRIM")
            .word(&self.key)
            .option("MAXLEN", self.max_length)
            .option("MAXAGE", self.max_age)
    }

    fn without_module(&self, node: &mut Node) -> Result<LocalJob, Problem> {
        trim(node, &self.key, self.max_length, self.max_age)
    }

    fn target(&self) -> String {
        format!("stream {}", self.key.cut(NAME_BYTES))
    }

    fn describe(&self, node: &mut Node, _: Record, entries: Option<u64>) -> String {
        format!(
            "remove the oldest {} of {}, which no group needs.{}",
            counted(entries.unwrap_or(0), "entry", "entries"),
            self.target(),
            groups_in_scope(node, &self.key, None)
        )
    }
}
