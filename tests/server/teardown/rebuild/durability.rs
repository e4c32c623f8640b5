//! Whatever interrupts a rebuild leaves the old stream or the new one, and in the end no other key.

use std::fs;
use std::path::{Path, PathBuf};

use testkit::{Cluster, call, cmd, eventually};

use super::traffic::kept_state;
use super::*;
use crate::support::checks::assert_mentions;
use crate::support::migration::Migration;
use crate::support::persistence::Files;
use crate::support::queue::serving_from;

/// The file that the server appends to.
fn aof_in(directory: &Path) -> PathBuf {
    let Ok(parts) = fs::read_dir(directory.join("appendonlydir")) else {
        return directory.join("appendonly.aof");
    };
    let mut paths = parts.map(|part| part.expect("a file").path());
    paths
        .find(|path| path.to_string_lossy().ends_with("incr.aof"))
        .expect("an AOF")
}

#[test]
fn an_aof_that_is_cut_anywhere_gives_the_old_stream_or_the_new_one() {
    for (length, command) in [(20, REAP), (LONG, REAP), (LONG, DELETE)] {
        let (mut server, mut client) =
            serving_from(Files::AofOfCommands.on(slicing()), &crowded(length));
        let (old, path) = (kept_state(&mut client, "s"), aof_in(server.dir()));
        let start = fs::metadata(&path).expect("the AOF").len() as usize;
        assert_rebuilt(&client.complete(command));
        let new = kept_state(&mut client, "s");
        // Or the module would replace each torn file, which the next cut needs.
        server.restart_with(|setup| setup.config("rename-command BGREWRITEAOF \"\""));
        server.kill();
        let whole = fs::read(&path).expect("the AOF");
        let swap = whole
            .windows(6)
            .rposition(|bytes| bytes == b"RENAME")
            .expect("the swap");
        for cut in [
            start + 300,
            start.midpoint(swap),
            swap - 2,
            swap + 200,
            whole.len() - 1,
            whole.len(),
        ] {
            let cut = cut.min(whole.len());
            fs::write(&path, &whole[..cut]).expect("the AOF");
            server.restart();
            let mut client = server.client();
            client.await_discovery();
            eventually("only the stream is left", || client.run("DBSIZE") == 1);
            let was_resumed = !client.run("STREAM.JOB LIST").items().is_empty();
            let state = kept_state(&mut client, "s");
            assert!(
                state == new || (state == old && !was_resumed && cut < whole.len()),
                "{command}, {cut} of {}",
                whole.len()
            );
            server.kill();
        }
    }
}

#[test]
fn after_a_failover_the_copy_starts_again_and_misses_nothing() {
    for (stream, command, method) in [
        (bloated(LONG), DELETE, "rebuild"),
        (crowded(LONG), REAP, "rebuild"),
        (bloated(LONG), PURGE, "paced"),
    ] {
        let (primary, mut client) = serving_from(slicing(), &stream);
        let replica = primary.replica_from(slicing());
        let job = start_copying(&mut client, command);
        client.pipeline(["XDEL s 2-0", "XADD s * late 1"]);
        let entries = client.run("XRANGE s - +");
        replica.catch_up_with(&primary);
        let mut client = replica.client();
        client.run("REPLICAOF NO ONE");
        assert_eq!(client.finish(&job)["method"], method);
        assert!(client.run("XRANGE s - +") == entries);
        eventually("only the stream is left", || client.run("DBSIZE") == 1);
    }
}

#[test]
fn only_a_deletion_that_an_older_release_would_stall_on_has_version_2() {
    for (stream, version) in [(bloated(LONG), "1"), (crowded(LONG), "2")] {
        let (_server, mut client) = serving_from(slicing(), &stream);
        start_copying(&mut client, DELETE);
        let key = client.state_keys("job");
        assert_eq!(call!(client, "HGET", key, "version"), version);
    }
}

#[test]
fn a_copy_whose_job_is_lost_is_freed() {
    let (mut server, mut client) = serving_from(slicing(), &crowded(LONG));
    let before = kept_state(&mut client, "s");
    start_copying(&mut client, REAP);
    let key = client.state_keys("job");
    client.pipeline([cmd!("DEL", key), cmd!("SAVE")]);
    server.kill();
    server.restart();
    let mut client = server.client();
    eventually("only the stream is left", || client.run("DBSIZE") == 1);
    assert!(kept_state(&mut client, "s") == before);
}

#[test]
fn a_job_that_is_cancelled_or_loses_its_stream_takes_its_copy_along() {
    for interruption in [
        "",
        "DEL s",
        "RENAME s t",
        "MOVE s 1",
        "SWAPDB 0 1",
        "XGROUP DESTROY s g",
        "SET s text",
    ] {
        let (_server, mut client) = serving_from(slicing(), &crowded(LONG));
        let job = start_copying(&mut client, REAP);
        if interruption.is_empty() {
            client.job("CANCEL", &job);
        } else {
            client.run(interruption);
        }
        assert!(client.outcome(&job)["state"] != "done", "{interruption}");
        for db in [0, 1] {
            call!(client, "SELECT", db);
            assert_eq!(client.state_keys(""), [""; 0], "{interruption}");
        }
    }
}

#[test]
fn a_panic_before_the_swap_leaves_the_stream_as_it_was() {
    let (mut server, mut client) = serving_from(Server::builder().debug_module(), &crowded(20));
    server.expect_faults();
    let before = client.stream_full("s");
    client.run("STREAM.FAULT rebuild");
    assert_mentions(&client.fail(REAP), &["internal error"]);
    assert!(client.stream_full("s") == before);
    assert_eq!(client.run("DBSIZE"), 1);
}

#[test]
fn nothing_is_swapped_while_the_slot_migrates_and_the_next_node_carries_on() {
    let cluster = Cluster::start(slicing(), 0);
    let mut migration = Migration::of(&cluster, "{b}");
    crowded(LONG).restore(&mut migration.source, "{b}");
    let entries = migration.source.run("XRANGE {b} - +");
    let job = start_copying(&mut migration.source, "STREAM.REAP {b} g LAZYFREE");
    migration.key_by_key_with(
        |_| false,
        |source| {
            source.job("RESUME", &job);
            source.await_field(&job, "waiting-for", "cluster");
        },
    );
    assert_rebuilt(&migration.target.finish(&job));
    assert!(migration.target.run("XRANGE {b} - +") == entries);
    assert_eq!(migration.target.run("KEYS *").texts(), ["{b}"]);
}
