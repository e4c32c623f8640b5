//! Deleting, purging and trimming.

mod if_idle;
mod leftovers;
mod purge;
mod reap;
mod rebuild;
mod safedel_consumer;
mod safedel_group;
mod safedel_key;
mod trim;
