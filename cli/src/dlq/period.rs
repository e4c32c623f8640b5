//! `--since` and `--until`, as a range of record IDs.

use std::time::SystemTime;

use anyhow::{Result, ensure};

use crate::connect::Request;
use crate::units::{parse_duration, unix_ms};

#[derive(Clone, clap::Args)]
pub struct Period {
    /// Dead-lettered since: 2h (ago), 2030-01-31T12:00:00Z, or a record's ID
    #[arg(long, value_name = "TIME", value_parser = bound)]
    since: Option<String>,
    /// Dead-lettered until
    #[arg(long, value_name = "TIME", value_parser = bound)]
    until: Option<String>,
}

impl Period {
    /// With no record to end at, the period becomes one that no record can be in.
    pub fn end_at(&mut self, id: Option<String>) {
        self.since.take_if(|_| id.is_none());
        self.until = id.or(Some("0-0".into()));
    }

    pub fn check(&self) -> Result<()> {
        let ms = |bound: &Option<String>| bound.as_ref()?.split('-').next()?.parse::<u64>().ok();
        ensure!(
            ms(&self.since)
                .zip(ms(&self.until))
                .is_none_or(|(since, until)| since <= until),
            "--since is later than --until"
        );
        Ok(())
    }

    pub fn limit(&self, request: Request) -> Request {
        match (self.since.as_deref(), self.until.as_deref()) {
            (None, None) => request,
            (start, end) => request.words(["RANGE", start.unwrap_or("-"), end.unwrap_or("+")]),
        }
    }
}

/// A whole ID. A bare number is refused: as an ID, `--since 30` would mean since 1970.
pub fn id(text: &str) -> Result<String, String> {
    let is_id = text.split_once('-').is_some_and(|(ms, sequence)| {
        [ms, sequence]
            .iter()
            .all(|part| part.parse::<u64>().is_ok())
    });
    is_id
        .then(|| text.into())
        .ok_or("expected a record's ID, such as 1700000000000-0".into())
}

fn bound(text: &str) -> Result<String, &'static str> {
    let ago = |ms| unix_ms(SystemTime::now()).saturating_sub(ms);
    let ms = humantime::parse_rfc3339(text)
        .map(unix_ms)
        .ok()
        .or(parse_duration(text).map(ago).ok());
    (id(text).ok().or(ms.map(|ms| ms.to_string())))
        .ok_or("expected a duration such as 2h, a UTC time such as 2030-01-31T12:00:00Z, or an ID such as 1700000000000-0")
}
