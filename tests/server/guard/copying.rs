//! `COPY … DB`, which on Valkey goes through a stand-in once the module has had a long job.

use testkit::call;

use super::*;
use crate::support::callers::{Route, login};
use crate::support::persistence::Files;
use crate::support::queue::{SIZE, queue};

fn run_a_long_job(client: &mut Client) {
    queue(SIZE).restore(client, "work");
    let job = client.start_paused("STREAM.SAFEDEL work");
    client.finish(&job);
}

/// Copies and moves by every route, each followed by a write that shows the selected database.
fn copy_around(client: &mut Client) -> Vec<Reply> {
    let mut replies = Vec::new();
    client.run("SELECT 1");
    for (number, route) in Route::ALL.into_iter().enumerate() {
        for command in [
            "SET a# 1",
            "COPY a# b# DB 2",
            "COPY a# b# db 2",
            "COPY a# b# REPLACE DB 2",
            "COPY none b# DB 2",
            "COPY a# a# DB 1",
            "COPY a# b# DB 99",
            "COPY a# b# DB",
            "MOVE a# 3",
        ] {
            replies.push(route.ask(client, command.replace('#', &number.to_string())));
            client.run("INCR here");
        }
    }
    let script = "redis.call('COPY', 'here', 'c', 'DB', 4) redis.call('INCR', 'here')
        redis.call('SELECT', 4) redis.call('MOVE', 'c', 5) return redis.call('INCR', 'there')";
    replies.push(call!(client, "EVAL", script, 0));
    replies.push(client.run("INCR here"));
    replies
}

fn digest(server: &Server) -> Reply {
    server.client().run("DEBUG DIGEST")
}

#[test]
fn replies_and_data_match_a_plain_servers_here_on_a_replica_and_from_the_aof() {
    let plain = Server::builder().without_module().start();
    let [mut primary, mut replica] =
        [(); 2].map(|()| Files::AofOfCommands.on(guard("protect")).start());
    run_a_long_job(&mut primary.client());
    run_a_long_job(&mut replica.client());
    call!(replica.client(), "REPLICAOF", "127.0.0.1", primary.port());
    replica.catch_up_with(&primary);

    assert_eq!(
        copy_around(&mut primary.client()),
        copy_around(&mut plain.client())
    );
    replica.catch_up_with(&primary);
    assert_eq!(
        [digest(&primary), digest(&replica)],
        [digest(&plain), digest(&plain)]
    );
    replica.kill();
    primary.restart_with(ServerBuilder::without_module);
    assert_eq!(digest(&primary), digest(&plain));
}

#[test]
fn a_dangerous_copy_is_still_known() {
    let (_server, mut client) = settled(guard("protect").module_args("monitor-interval-ms 0"));
    run_a_long_job(&mut client);
    plant(&mut client, "s");
    assert_frees_lazily(&mut client, 1, |client| {
        assert_eq!(
            back_to_back(client, &["COPY s t DB 4", "SELECT 4", "DEL t"]),
            1
        )
    });
}

#[test]
fn a_user_with_only_native_rights_copies_and_stays_in_their_database() {
    let (server, mut admin) = settled(guard("protect"));
    run_a_long_job(&mut admin);
    let mut user = login(&server, "app", "~* +select +set +copy +exists");
    let replies = user.pipeline([
        "SELECT 1",
        "SET a 1",
        "COPY a b DB 2",
        "EXISTS a",
        "EXISTS b",
    ]);
    assert_eq!(replies[2..], [1, 1, 0]);
}
