//! Deleting, purging and trimming.

mod leftovers;
mod purge;
mod safedel_consumer;
mod safedel_group;
mod safedel_key;
mod trim;
