//! Dead letters and reclaiming.

mod dlq_add;
mod dlq_browse;
mod dlq_capped;
mod dlq_discard;
mod dlq_only;
mod dlq_redrive;
mod dlq_sweep;
mod model;
mod reclaim;
