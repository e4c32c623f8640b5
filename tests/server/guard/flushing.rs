//! Synchronous flushes.

use super::*;
use crate::support::callers::Route;

#[test]
fn a_flush_of_a_dangerous_stream_goes_to_the_background_here_and_on_a_replica() {
    let (server, mut client) = settled(never_lazy(guard("protect")));
    let replica = server.plain_replica();
    let commands = ["FLUSHDB", "FLUSHALL SYNC", "flushall"];
    for (route, command) in Route::ALL.into_iter().zip(commands) {
        plant(&mut client, "s");
        replica.catch_up_with(&server);
        assert_frees_lazily(&mut replica.client(), 1, |_| {
            assert_frees_lazily(&mut client, 1, |client| {
                assert_eq!(route.run(client, command), "OK")
            })
        });
        assert_eq!(client.run("DBSIZE"), 0);
    }
    assert_eq!(interventions(&mut client), [3, 0, 0]);
}

#[test]
fn other_databases_and_malformed_flushes_are_left_alone() {
    let (_server, mut client) = settled(never_lazy(guard("refuse")));
    plant(&mut client, "s");
    client.fail("FLUSHDB NOW");
    client.pipeline(["SELECT 1", "SET s text", "FLUSHDB"]);
    assert_eq!(client.run("DBSIZE"), 0);
    assert!(client.fail("FLUSHALL").ends_with("Use FLUSHALL ASYNC"));
    client.run("SELECT 0");
    assert_eq!(client.pending("s", "g"), PENDING);
    assert_eq!(interventions(&mut client), [0, 1, 0]);
}
