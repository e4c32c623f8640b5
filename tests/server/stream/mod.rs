//! Unusual data under every command.

mod costly_shapes;
mod extreme_counts;
