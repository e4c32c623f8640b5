//! The guard on a cluster node, where a module's calls are checked against the slots.

use testkit::{Cluster, cmd};

use super::*;
use crate::support::callers::Route;
use crate::support::checks::assert_mentions;

#[test]
fn guarded_commands_keep_their_routing_and_their_replies() {
    let cluster = Cluster::start(guard("protect"), 0);
    let mut client = cluster.client_for("s");
    let neighbour = ["c", "g", "k", "o", "b", "f", "a", "d"]
        .into_iter()
        .find(|key| cluster.owner_of(key) == cluster.owner_of("s"));
    let neighbour = neighbour.expect("a key of another slot on the same node");
    plant(&mut client, "s");
    for command in [format!("DEL s {neighbour}"), format!("DEL {neighbour} s")] {
        assert_mentions(&client.fail(command), &["CROSSSLOT"]);
    }
    assert_eq!(client.run(IDLE_SCAN).items().len(), 0);
    assert_eq!(client.run(DELCONSUMER), PENDING / 2);
    assert_eq!(client.run(DESTROY), 1);
    for route in Route::ALL {
        plant(&mut client, "s");
        client.run("SET {s}text 1");
        assert_frees_lazily(&mut client, 1, |client| {
            assert_eq!(route.run(client, "DEL {s}text {s}missing s"), 2);
        });
    }
    let mut elsewhere = cluster.nodes[(cluster.owner_of("s") + 1) % 3].client();
    for command in GUARDED {
        assert_mentions(&elsewhere.fail(command), &["MOVED"]);
    }
}

#[test]
fn a_script_that_names_a_key_of_another_slot_is_still_guarded() {
    let cluster = Cluster::start(guard("refuse"), 0);
    let mut client = cluster.client_for("b");
    client.await_discovery();
    plant(&mut client, "b");
    assert_eq!(cluster.owner_of("f"), cluster.owner_of("b"));
    for declared in ["b", "f"] {
        assert_guard_refused(&client.ask(cmd!(
            "EVAL",
            "return redis.pcall('DEL', 'b')",
            1,
            declared
        )));
    }
    assert_eq!(client.pending("b", "g"), PENDING);
}
