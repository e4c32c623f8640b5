//! Any database works, and the one that a client selected stays selected.

use testkit::{Client, Server, call};

use crate::support::callers::login;
use crate::support::cases::cases;
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, queue, serving};

const MOVE_AND_COPY: &str = "
    redis.call('SET', 'e', 1)
    redis.call('COPY', 'e', 'f', 'DB', 2)
    redis.call('MOVE', 'e', 2)
    return redis.call('KEYS', '*')";

#[track_caller]
fn assert_selected(client: &mut Client, db: u32) {
    let info = client.run("CLIENT INFO").text();
    assert!(info.contains(&format!(" db={db} ")), "{info}");
}

#[test]
fn a_job_works_in_the_database_that_its_transaction_selected() {
    let server = Server::start();
    let mut client = server.client();
    for case in cases("") {
        for db in [2, 0] {
            call!(client, "SELECT", db);
            case.prepare(&mut client);
        }
        let bystander = client.snapshot(&case.key);
        let select = |db| format!("SELECT {db}").into();
        let job = client.atomically([select(2), case.command(), select(3)])[1].clone();
        assert_eq!(client.finish(&job)["db"], 2, "{case:?}");
        assert_selected(&mut client, 3);
        client.run("SELECT 2");
        case.assert_finished(&mut client);
        client.run("SELECT 0");
        assert!(client.snapshot(&case.key) == bystander, "{case:?}");
    }
}

#[test]
fn steering_a_job_of_another_database_leaves_the_callers_selected() {
    let (_server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused("STREAM.SAFEDEL s GROUP g");
    client.run("SELECT 4");
    for verb in ["RESUME", "PAUSE", "INFO", "CANCEL", "WAIT"] {
        client.job(verb, &job);
        assert_selected(&mut client, 4);
    }
}

/// Valkey 9.1 runs keyspace handlers on the client itself, in the database of the event.
#[test]
fn a_bystanders_move_or_copy_leaves_its_database_selected() {
    let (server, mut client) = serving(&queue(SIZE));
    let mut bystander = server.client();
    let mut move_and_copy = || {
        bystander.pipeline(["SELECT 2", "FLUSHDB", "SELECT 1", "FLUSHDB"]);
        for command in ["COPY a b DB 2", "MOVE a 2"] {
            bystander.pipeline(["SET a 1", command]);
            assert_selected(&mut bystander, 1);
        }
        let commands = ["SET c 1", "COPY c d DB 2", "MOVE c 2", "SET here 1"];
        bystander.atomically(commands);
        assert_selected(&mut bystander, 1);
        assert_eq!(bystander.run("KEYS *").texts(), ["here"]);
        assert_eq!(call!(bystander, "EVAL", MOVE_AND_COPY, 0).texts(), ["here"]);
        assert_selected(&mut bystander, 1);
    };
    let job = client.start_paused("STREAM.PURGE s g ALL");
    move_and_copy();
    client.finish(&job);
    move_and_copy();
}

#[test]
fn a_move_or_copy_reaches_replicas_natively_and_misplaces_nothing_there() {
    let (primary, mut client) = serving(&queue(SIZE));
    let replicas = [primary.replica(), primary.plain_replica()];
    client.start_paused("STREAM.PURGE s g ALL");
    // A job makes the module listen to keyspace events, and a replica can have only a dry run.
    let mut watching = replicas[0].client();
    watching.run("CONFIG SET replica-read-only no");
    watching.start_paused("STREAM.PURGE s g ALL DRYRUN");

    client.pipeline([
        "SELECT 1",
        "SET a 1",
        "COPY a b DB 2",
        "MOVE a 2",
        "SET here 1",
    ]);
    client.atomically(["SET c 1", "COPY c d DB 2", "MOVE c 2", "SET there 1"]);
    call!(client, "EVAL", MOVE_AND_COPY, 0);
    client.run("SET last 1");
    for replica in &replicas {
        replica.catch_up_with(&primary);
        let mut copy = replica.client();
        for (db, keys) in [(1, "here last there"), (2, "a b c d e f")] {
            call!(copy, "SELECT", db);
            let mut found = copy.run("KEYS *").texts();
            found.sort();
            assert_eq!(found.join(" "), keys);
        }
    }
}

#[test]
fn so_does_a_copy_by_a_user_who_has_only_the_native_commands() {
    let (server, mut client) = serving(&queue(SIZE));
    client.start_paused("STREAM.PURGE s g ALL");
    let rules = "~* +set +copy +move +keys +select +multi +exec +eval +client";
    let mut user = login(&server, "app", rules);
    user.pipeline(["SELECT 1", "SET a 1", "COPY a b DB 2"]);
    assert_selected(&mut user, 1);
    user.atomically([
        "COPY none c DB 2",
        "COPY a d DB 2",
        "SELECT 3",
        "SET c 1",
        "COPY c c DB 2",
        "SET here 1",
    ]);
    assert_selected(&mut user, 3);
    user.run("SELECT 4");
    assert_eq!(call!(user, "EVAL", MOVE_AND_COPY, 0).texts(), [""; 0]);
    let selecting = "redis.call('SELECT', 1) redis.call('COPY', 'a', 'g', 'DB', 2) return redis.call('KEYS', '*')";
    assert_eq!(call!(user, "EVAL", selecting, 0).texts(), ["a"]);
}
