//! `STREAM.METRICS` and `STREAM.OVERVIEW`, which answer from the monitor's memory.

use super::{Access, Call, Command};
use crate::base::error::Result;
use crate::host::access::Visibility;

pub static METRICS: Command = Command {
    name: "stream.metrics",
    summary: "Answers name/value pairs for a scraper, from figures gathered in the background.",
    complexity: "O(N) in the groups shown",
    access: Access::Status,
    acl_categories: "read stream slow",
    args: &[],
    run: |call| {
        let (monitor, gauges) = (&call.runtime.monitor, call.runtime.gauges());
        Ok(monitor
            .metrics(call.host, &visibility(call)?, &gauges)
            .into())
    },
};

pub static OVERVIEW: Command = Command {
    name: "stream.overview",
    summary: "Answers the worst groups of every database with their findings, from figures gathered in the background.",
    run: |call| {
        let (monitor, is_complete) = (&call.runtime.monitor, call.runtime.catalog.is_complete());
        Ok(monitor
            .overview(call.host, &visibility(call)?, is_complete)?
            .into())
    },
    ..METRICS
};

fn visibility(call: &Call) -> Result<Visibility> {
    Visibility::of(call.host, &call.caller.user())
}
