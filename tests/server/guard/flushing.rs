//! Synchronous flushes.

use super::*;
use crate::support::callers::Route;
use crate::support::checks::assert_mentions;

/// From Redis 7.4 a connection's own flush holds up only that connection. A module's call cannot do so.
fn holds_up_the_server(client: &mut Client) -> bool {
    !client.is_at_least(7, 4) || client.is_valkey()
}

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
    let taken_over = 2 + i64::from(holds_up_the_server(&mut client));
    assert_eq!(interventions(&mut client), [taken_over, 0, 0]);
}

#[test]
fn other_databases_and_malformed_flushes_are_left_alone() {
    let (_server, mut client) = settled(never_lazy(guard("refuse")));
    plant(&mut client, "s");
    client.fail("FLUSHDB NOW");
    client.pipeline(["SELECT 1", "SET s text", "FLUSHDB"]);
    assert_eq!(client.run("DBSIZE"), 0);
    assert_mentions(
        &Route::Script.fail(&mut client, "FLUSHALL"),
        &["Use FLUSHALL ASYNC"],
    );
    client.run("SELECT 0");
    assert_eq!(client.pending("s", "g"), PENDING);
    assert_eq!(interventions(&mut client), [0, 1, 0]);
}

#[test]
fn a_flush_that_holds_up_only_its_sender_is_not_redirected() {
    let (_server, mut client) = settled(never_lazy(guard("protect")));
    plant(&mut client, "s");
    client.pipeline(["SELECT 1", "SET a 1", "FLUSHDB", "FLUSHALL"]);
    let is_redirected = client.info("commandstats").0.contains("stream.guard.flush");
    assert_eq!(is_redirected, holds_up_the_server(&mut client));
}
