//! Deleting by rebuilding: `LAZYFREE` on a group, on its pending list and on its consumers.

mod differential;
mod durability;
mod neighbours;
mod obstacles;
mod traffic;

use testkit::fixture::{Group, Stream};
use testkit::{Client, Reply, Server, ServerBuilder};

use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, backlog, entries};

const DELETE: &str = "STREAM.SAFEDEL s GROUP g LAZYFREE";
const PURGE: &str = "STREAM.PURGE s g ALL LAZYFREE";
const REAP: &str = "STREAM.REAP s g LAZYFREE";

/// Too many entries for one step at [`slicing`]'s pace.
const LONG: i64 = 2000;

/// A slice for each round of the event loop, so a copy and a client take turns.
fn slicing() -> ServerBuilder {
    Server::builder().module_args("slice-us 200 cpu-percent 100 max-consumers 1000")
}

/// Group `g` has [`SIZE`] pending, and `other` has four.
fn bloated(length: i64) -> Stream {
    entries(length)
        .group(backlog("g", SIZE))
        .group(backlog("other", 4))
}

/// Group `g` has too many consumers for [`slicing`] to free or list.
fn crowded(length: i64) -> Stream {
    let crowd = Group::new("g").consumers("c", 2000, 0);
    entries(length).group(crowd).group(backlog("other", 4))
}

#[track_caller]
fn assert_rebuilt(job: &Reply) {
    assert!(
        job["state"] == "done" && job["method"] == "rebuild",
        "{job:?}"
    );
}

/// Starts a job that copies in slices, and pauses it with a part copied.
#[track_caller]
fn start_copying(client: &mut Client, command: &str) -> Reply {
    let job = client.start_paused(command);
    assert_eq!(job["method"], "rebuild");
    assert_eq!(client.state_keys("copy").len(), 1);
    job
}
