//! What cannot be made safe runs or is refused by `guard-refuse-ms`.

use testkit::{Cluster, call};

use super::*;
use crate::support::callers::Route;
use crate::support::checks::{assert_mentions, let_ticks_pass, writes};

fn crowded() -> Stream {
    holding(PENDING).group(Group::new("crowd").consumers("c", 1000, 0))
}

fn unsafe_commands(target: &Server) -> Vec<(Route, String)> {
    let migrate = format!("MIGRATE 127.0.0.1 {} s 0 5000 COPY REPLACE", target.port());
    let direct = [
        "COPY s t REPLACE",
        "DUMP s",
        "XINFO STREAM s FULL COUNT 0",
        "XINFO CONSUMERS s crowd",
        "XPENDING s crowd",
        &migrate,
    ];
    let unable_to_wait = Route::UNABLE_TO_WAIT.map(|route| (route, DELCONSUMER.into()));
    direct
        .into_iter()
        .map(|command| (Route::Direct, command.into()))
        .chain(unable_to_wait)
        .collect()
}

#[test]
fn by_default_it_runs_and_is_logged() {
    let ((server, mut client), target) = (
        settled(guard("protect")),
        Server::builder().without_module().start(),
    );
    let commands = unsafe_commands(&target);
    for (route, command) in &commands {
        client.ask("STREAM.SAFEDEL s LAZYFREE WAIT");
        crowded().restore(&mut client, "s");
        let_ticks_pass(&mut client);
        route.run(&mut client, command);
    }
    assert_eq!(interventions(&mut client), [0, 0, commands.len() as i64]);
    assert_mentions(
        &server.log(),
        &[
            "let through COPY on key",
            "let through MIGRATE",
            "an estimated stall of",
        ],
    );
    assert_eq!(
        [client.pending("t", "g"), target.client().pending("s", "g")],
        [PENDING; 2]
    );
}

#[test]
fn from_the_limit_it_is_refused_with_the_estimate_and_the_way_round() {
    let ((_server, mut client), target) = (
        settled(guard_with_limit("protect", 0)),
        Server::builder().without_module().start(),
    );
    crowded().restore(&mut client, "s");
    let before = writes(&mut client);
    for (route, command) in unsafe_commands(&target) {
        assert_mentions(
            &route.fail(&mut client, command),
            &["an estimated stall of", "guard-refuse-ms", "Use "],
        );
    }
    assert_eq!(writes(&mut client), before);
    assert_eq!(target.client().run("DBSIZE"), 0);
}

#[test]
fn a_deploy_script_recreates_a_group_that_cannot_be_rebuilt() {
    let (_server, mut client) = settled(guard("protect"));
    holding(PENDING)
        .group(backlog("other", SIZE))
        .restore(&mut client, "s");
    let replies = client.pipeline(["MULTI", DESTROY, "XGROUP CREATE s g $", "EXEC"]);
    assert!(replies[3][0] == 1 && replies[3][1] == "OK", "{replies:?}");
    assert_eq!(client.pending("s", "g"), 0);
}

#[test]
fn the_password_of_a_migrate_reaches_no_log() {
    let (server, mut client) =
        settled(guard_with_limit("protect", 0).config("slowlog-log-slower-than 0"));
    plant(&mut client, "s");
    client.fail(format!(
        "MIGRATE 127.0.0.1 {} s 0 10 AUTH hunter2",
        server.port()
    ));
    assert!(!format!("{:?} {}", client.run("SLOWLOG GET 100"), server.log()).contains("hunter2"));
}

#[test]
fn a_cluster_never_refuses_migrate() {
    let (cluster, target) = (
        Cluster::start(guard("refuse"), 0),
        Server::builder().without_module().start(),
    );
    let mut client = cluster.client_for("s");
    client.await_discovery();
    plant(&mut client, "s");
    call!(client, "MIGRATE", "127.0.0.1", target.port(), "s", 0, 5000);
    assert_eq!(target.client().pending("s", "g"), PENDING);
    assert_eq!(interventions(&mut client), [0, 0, 1]);
}
