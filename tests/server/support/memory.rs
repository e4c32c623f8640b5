//! A server's memory, and what its background thread has freed.

use testkit::{Client, eventually};

pub fn used_memory(client: &mut Client) -> i64 {
    client.info("memory").int("used_memory")
}

/// How many values the background thread has freed so far.
pub fn lazyfreed(client: &mut Client) -> i64 {
    client.info("memory").int("lazyfreed_objects")
}

#[track_caller]
pub fn await_lazyfree(client: &mut Client) {
    eventually("the background thread is idle", || {
        client.info("memory").int("lazyfree_pending_objects") == 0
    });
}
