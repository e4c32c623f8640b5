//! However a stream grows or shrinks, the catalog follows. A user who has only native rights is
//! the hard case: a suspicion is not enough to redirect their commands.

use testkit::fixture::Pending;
use testkit::{call, cmd, now_ms};

use super::*;
use crate::support::callers::{blocked_on, in_script, login};
use crate::support::checks::let_ticks_pass;
use crate::support::queue::{failing, id};

const NATIVE_ONLY: &str = "~* +del +xgroup +select";
const READ_ALL: &str = "XREADGROUP GROUP g alice STREAMS s >";

/// A server with `stream` at `s`, an administrator, and a user who has only native rights.
fn with_native_user(stream: &Stream) -> (Server, Client, Client) {
    with_native_user_in("refuse", stream)
}

fn with_native_user_in(mode: &str, stream: &Stream) -> (Server, Client, Client) {
    let (server, mut admin) = settled(guard(mode).module_args("monitor-interval-ms 0"));
    let user = login(&server, "app", NATIVE_ONLY);
    stream.restore(&mut admin, "s");
    let_ticks_pass(&mut admin);
    (server, admin, user)
}

fn unread() -> Stream {
    entries(PENDING).group(Group::new("g"))
}

#[track_caller]
fn assert_both_stopped(admin: &mut Client, user: &mut Client, command: &str) {
    (0..3).for_each(|_| let_ticks_pass(admin));
    user.fail(command);
    assert_guard_refused(&admin.ask(command));
}

#[test]
fn by_small_reads_where_the_server_gives_no_lag() {
    let started = entries(PENDING).group(Group::new("g").last_delivered(id(10)));
    let (_server, mut admin, mut user) = with_native_user(&started);
    admin.pipeline(["XDEL s 2000-0", "XGROUP CREATE s other $"]);
    for _ in 0..30 {
        admin.run("XREADGROUP GROUP g alice COUNT 100 STREAMS s >");
    }
    assert_both_stopped(&mut admin, &mut user, "DEL s");
}

#[test]
fn by_a_read_that_a_pause_held_back() {
    let (server, mut admin, mut user) = with_native_user(&unread());
    let mut reader = server.client();
    admin.run("CLIENT PAUSE 400 WRITE");
    reader.run(READ_ALL);
    assert_guard_refused(&admin.ask("DEL s"));
    assert_both_stopped(&mut admin, &mut user, "DEL s");
}

#[test]
fn by_a_blocked_reader_that_wakes_to_a_rewound_group() {
    let caught_up = entries(PENDING).group(Group::new("g").last_delivered(id(PENDING)));
    let (server, mut admin, mut user) = with_native_user(&caught_up);
    let (mut reader, _) = blocked_on(
        &server,
        "XREADGROUP GROUP g alice COUNT 9999 BLOCK 0 STREAMS s >",
    );
    admin.run("XGROUP SETID s g 0");
    let_ticks_pass(&mut admin);
    admin.run("XADD s * n 1");
    reader.read();
    assert_both_stopped(&mut admin, &mut user, "DEL s");
}

#[test]
fn by_a_transaction_while_another_client_discards_none() {
    let (server, mut admin, mut user) = with_native_user(&unread());
    let mut reader = server.client();
    reader.run("MULTI");
    admin.fail("DISCARD");
    reader.run(READ_ALL);
    let_ticks_pass(&mut admin);
    reader.run("EXEC");
    assert_both_stopped(&mut admin, &mut user, "DEL s");
}

#[test]
fn by_each_command_that_moves_entries_or_makes_them_pending() {
    let mut claims = vec!["XAUTOCLAIM s g heir 0 0 JUSTID COUNT 9999"];
    let (_server, mut admin, mut user) =
        with_native_user_in("protect guard-refuse-ms 0", &failing(PENDING));
    claims.extend(
        admin
            .is_at_least(8, 4)
            .then_some("XREADGROUP GROUP g heir2 NOACK CLAIM 0 STREAMS s >"),
    );
    for claim in claims {
        // In a script that a transaction runs, nothing is refused.
        admin.atomically([in_script(claim.into())]);
        let heir = claim.split(' ').nth(3).expect("a consumer");
        (0..3).for_each(|_| let_ticks_pass(&mut admin));
        user.fail(format!("XGROUP DELCONSUMER s g {heir}"));
    }
    if admin.has_xnack() {
        admin.run("DEL s");
        unread().restore(&mut admin, "s");
        let_ticks_pass(&mut admin);
        let ids: Vec<_> = (1..=PENDING).map(id).collect();
        call!(
            admin, "XNACK", "s", "g", "FAIL", "IDS", PENDING, ids, "FORCE"
        );
        (0..3).for_each(|_| let_ticks_pass(&mut admin));
        user.fail("DEL s");
    }
}

#[test]
fn a_large_holder_is_known_among_thousands_of_consumers() {
    let now = now_ms();
    let crowd = Group::new("g")
        .consumers("idle-", 2000, now)
        .consumer("alice", now);
    let pending = move |index| Pending {
        id: id(index as i64 + 1),
        owner: if index == 0 { 0 } else { 2000 },
        delivered_ms: now,
        deliveries: 1,
    };
    let (_server, mut admin, mut user) =
        with_native_user(&entries(1).group(crowd.pending(PENDING as u64, pending)));
    assert_both_stopped(&mut admin, &mut user, DELCONSUMER);
    assert_eq!(user.run("XGROUP DELCONSUMER s g idle-7"), 0);
}

#[test]
fn a_script_is_judged_by_its_own_users_rights() {
    let (_server, mut admin, _user) = with_native_user(&entries(1));
    let script = "redis.call('RESTORE', 't', 0, ARGV[1]) return redis.pcall('DEL', 't')";
    let reply = admin.ask(cmd!("EVAL", script, 0, holding(PENDING).payload()));
    assert_eq!(reply.error().is_some(), admin.has_acl_checks(), "{reply:?}");
}

#[test]
fn harmless_namesakes_in_two_databases_do_not_add_up() {
    let half = |group| entries(1).group(backlog(group, THRESHOLD * 3 / 5));
    let (_server, mut admin, mut user) = with_native_user(&half("a"));
    admin.run("SELECT 1");
    half("b").restore(&mut admin, "s");
    let_ticks_pass(&mut admin);
    assert_eq!(user.run("DEL s"), 1);
}

#[test]
fn a_large_stream_that_was_overwritten_or_has_expired_is_forgotten() {
    for (ending, deleted) in [("SET s text", 1), ("PEXPIRE s 1", 0)] {
        let (_server, mut admin, mut user) = with_native_user_in("protect", &holding(PENDING));
        admin.run(ending);
        (0..3).for_each(|_| let_ticks_pass(&mut admin));
        assert_eq!(user.run("DEL s"), deleted, "{ending}");
    }
}

#[test]
fn a_stream_that_was_created_a_moment_ago_is_not_suspected() {
    let (_server, mut client) = settled(guard("protect"));
    let life = [
        "XGROUP CREATE s g 0 MKSTREAM",
        "XADD s * n 1",
        "XREADGROUP GROUP g c COUNT 10 STREAMS s >",
        "XGROUP DESTROY s g",
        "DEL s",
    ];
    client.pipeline(life);
    assert!(!client.info("commandstats").0.contains("stream.guard"));
}
