//! The options that choose among a group's pending entries.

use safestream_common::id::Id;

use crate::bytes::Bytes;
use crate::connect::Request;
use crate::native::Filter;
use crate::units::parse_duration;

#[derive(clap::Args)]
#[group(skip)]
pub struct Selection {
    /// Those of this consumer
    #[arg(long)]
    consumer: Option<Bytes>,
    /// Those idle for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle: Option<u64>,
    /// Those delivered this often
    #[arg(long, value_name = "N")]
    min_deliveries: Option<u64>,
    /// Those with IDs in this range
    #[arg(long, num_args = 2, value_names = ["START", "END"], action = clap::ArgAction::Set)]
    range: Vec<String>,
    /// Those whose payload is gone
    #[arg(long)]
    orphans: bool,
}

impl Selection {
    pub const OPTIONS: [&str; 5] = ["consumer", "idle", "min_deliveries", "range", "orphans"];

    /// In the words of the module's commands.
    pub fn append_to(&self, request: Request) -> Request {
        (request.option("CONSUMER", self.consumer.as_ref()))
            .option("IDLE", self.idle)
            .option("MINDELIVERIES", self.min_deliveries)
            .flag("RANGE", !self.range.is_empty())
            .words(&self.range)
            .flag("ORPHANS", self.orphans)
    }

    pub fn filter(&self) -> Result<Filter, String> {
        let ids = match &self.range[..] {
            [start, end] => {
                match Id::parse_start(start.as_bytes()).zip(Id::parse_end(end.as_bytes())) {
                    Some((start, end)) if start <= end => Some(start..=end),
                    Some(_) => return Err("the start of --range is after its end".into()),
                    None => {
                        return Err(format!(
                            "--range takes two IDs such as 5-1, (5-1, - or +, not {start:?} and {end:?}"
                        ));
                    }
                }
            }
            _ => None,
        };
        Ok(Filter {
            consumer: self.consumer.clone(),
            idle_ms: self.idle,
            min_deliveries: self.min_deliveries,
            ids,
            orphans: self.orphans,
        })
    }
}
