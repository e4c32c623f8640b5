//! An open breaker through restarts, failovers and migrations.

use super::*;
use crate::support::migration::Migration;
use crate::support::persistence::Files;
use testkit::Cluster;

#[test]
fn it_stays_open_through_a_restart_and_a_failover_also_under_a_template() {
    for setting in ["STREAM.POLICY SET s g", "STREAM.TEMPLATE SET t s g"] {
        let (mut server, mut client) = or_refused!(ruled_from(
            Files::AofOfCommands.on(Server::builder()),
            RETRY,
            9
        ));
        client.pipeline(["STREAM.POLICY DEL s g".into(), format!("{setting} {SLOW}")]);
        let replica = server.replica();
        read(&mut client, "a", 3);
        expire(&mut client, &[1, 2, 3]);
        server.wait_for_log("breaker-open");
        replica.catch_up_with(&server);
        server.restart();
        replica.client().run("REPLICAOF NO ONE");
        for mut client in [server.client(), replica.client()] {
            assert_eq!(read(&mut client, "b", 9), NOTHING);
            client.await_discovery();
            let_ticks_pass(&mut client);
            assert_eq!(phase(&mut client), "open");
            client.run("XACK s g 1");
            assert_eq!(read(&mut client, "b", 1), [4]);
            eventually("its notes and any mark have gone", || {
                client.state_keys("notes").len() + client.state_keys("policy").len()
                    == usize::from(setting.contains("POLICY"))
            });
        }
    }
}

#[test]
fn it_moves_with_its_slot() {
    const KEY: &str = "{b}s";
    let cluster = Cluster::start(Server::builder(), 0);
    let mut client = cluster.client_for(KEY);
    call!(client, "XGROUP", "CREATE", KEY, "g", 0, "MKSTREAM");
    if !set(
        &mut client,
        KEY,
        "RETRY 3600000 BREAKER 1 3600000 MAXBACKLOG 2",
    ) {
        return;
    }
    client.pipeline([1, 2].map(|n| cmd!("XADD", KEY, n, "n", n)));
    let read = format!("XREADGROUP GROUP g a COUNT 1 STREAMS {KEY} >");
    client.pipeline([read.clone(), format!("STREAM.NACK {KEY} g a IDS 1 1")]);
    Migration::of(&cluster, KEY).key_by_key(|key| key == KEY);
    let mut client = cluster.nodes[1].client();
    assert!(
        client
            .fail(cmd!("XADD", KEY, 3, "n", 3))
            .starts_with("BACKLOGFULL")
    );
    assert!(client.run(read).is_nil());
}
