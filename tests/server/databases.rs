//! Any database works, and the one that a client selected stays selected.

use testkit::{Client, Server, call};

use crate::support::cases::cases;
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, queue, serving};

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
    };
    let job = client.start_paused("STREAM.PURGE s g ALL");
    move_and_copy();
    client.finish(&job);
    move_and_copy();
}
