//! The command filter decides from memory, and looks at no key.

use testkit::{Info, call};

use super::*;
use crate::support::callers::{Route, login};
use crate::support::checks::let_ticks_pass;

/// What the server counted while it ran `command`, with no tick in between.
fn counts_of(client: &mut Client, command: &str) -> Info {
    Info(client.pipeline(["CONFIG RESETSTAT", command, "INFO everything"])[2].text())
}

#[track_caller]
fn assert_looks_like_plain(
    setup: impl Fn(ServerBuilder) -> ServerBuilder,
    fill: &str,
    commands: &[&str],
) {
    let plain = setup(Server::builder().without_module()).start();
    let (_server, guarded) = settled(setup(guard("protect")));
    let [plain, guarded] = [plain.client(), guarded].map(|mut client| {
        call!(client, "EVAL", fill, 0);
        await_measurements(&mut client);
        let looks = |command: &&str| {
            let counts = counts_of(&mut client, command);
            let calls = ["xinfo", "xpending", "stream.guard"]
                .map(|name| counts.0.contains(&format!("cmdstat_{name}")));
            (
                calls,
                counts.int("keyspace_hits") + counts.int("keyspace_misses"),
            )
        };
        commands.iter().map(looks).collect::<Vec<_>>()
    });
    assert_eq!(guarded, plain);
}

fn await_measurements(client: &mut Client) {
    eventually("no stream is looked at while ticks pass", || {
        client.run("CONFIG RESETSTAT");
        let_ticks_pass(client);
        !client.info("commandstats").0.contains("xinfo")
    });
}

#[test]
fn a_client_in_no_touch_mode_crashes_nothing() {
    let (server, mut client) = settled(guard("protect"));
    // The mode came with Redis 7.2.
    assert_eq!(
        client.ask("CLIENT NO-TOUCH ON") == "OK",
        client.is_at_least(7, 2)
    );
    for route in Route::ALL {
        client.run("XGROUP CREATE s g 0 MKSTREAM");
        assert_eq!(route.run(&mut client, "DEL s"), 1);
    }
    for command in GUARDED {
        plant(&mut client, "s");
        let mut caller = server.client();
        caller.ask("CLIENT NO-TOUCH ON");
        caller.run(command);
    }
    assert_eq!(interventions(&mut client), [GUARDED.len() as i64, 0, 0]);
}

#[test]
fn deleting_small_streams_looks_in_no_other_database() {
    let fill = "for n = 1, 200 do redis.call('XGROUP', 'CREATE', 's' .. n, 'g', 0, 'MKSTREAM') end";
    let keys: Vec<_> = (1..=200).map(|n| format!("s{n}")).collect();
    assert_looks_like_plain(
        |setup| setup.config("databases 10000"),
        fill,
        &[&format!("DEL {}", keys.join(" "))],
    );
}

#[test]
fn a_command_on_one_group_does_not_list_the_others() {
    let fill =
        "for n = 1, 2000 do redis.call('XGROUP', 'CREATE', 's', 'g' .. n, 0, 'MKSTREAM') end";
    assert_looks_like_plain(
        |setup| setup,
        fill,
        &[
            "XPENDING s g1 IDLE 1 - + 10",
            "XGROUP DESTROY s nosuch",
            "XGROUP DELCONSUMER s g1 c",
        ],
    );
}

#[test]
fn nor_does_it_where_the_groups_are_too_many_to_list() {
    let (server, mut client) = settled(guard("protect").module_args("max-groups 100"));
    let crowded = (0..200).fold(holding(PENDING), |stream, n| {
        stream.group(Group::new(format!("g{n}")))
    });
    crowded.restore(&mut client, "s");
    await_measurements(&mut client);
    for command in [
        "XPENDING s g1 IDLE 1 - + 10",
        "XGROUP DESTROY s nosuch",
        "XGROUP DESTROY s g2",
    ] {
        assert!(
            !counts_of(&mut client, command).0.contains("xinfo|groups"),
            "{command}"
        );
    }
    assert_eq!(interventions(&mut client), [0, 0, 0]);
    assert_eq!(ask_anew(&server, IDLE_SCAN).items().len(), 0);
    assert_frees_lazily(&mut client, 1, |client| assert_eq!(client.run("DEL s"), 1));
    assert_eq!(interventions(&mut client), [2, 0, 0]);
}

#[test]
fn a_user_with_only_native_rights_is_stopped_by_a_fresh_backlog_and_by_nothing_else() {
    let (server, mut admin) = settled(guard("refuse"));
    let mut user = login(
        &server,
        "app",
        "~* +xadd +xgroup +xreadgroup +xack +xpending +del +unlink +eval +debug +multi +exec",
    );
    let fill = "redis.call('XGROUP', 'CREATE', 's', 'g', 0, 'MKSTREAM')
        for n = 1, ARGV[1] do redis.call('XADD', 's', n .. '-0', 'n', n) end
        local read = redis.call('XREADGROUP', 'GROUP', 'g', 'alice', 'STREAMS', 's', '>')[1][2]
        for n = 1, ARGV[2] do redis.call('XACK', 's', 'g', read[n][1]) end
        return redis.pcall(unpack(ARGV, 3))";
    for command in GUARDED {
        for (added, acknowledged, is_dangerous) in [
            (20, 0, false),
            (PENDING, PENDING, false),
            (PENDING, 0, true),
        ] {
            let reply = user.ask(testkit::cmd!(
                "EVAL",
                fill,
                0,
                added,
                acknowledged,
                testkit::Command::from(command)
            ));
            assert_eq!(
                reply.error().is_some(),
                is_dangerous,
                "{command}, {added}, {acknowledged}: {reply:?}"
            );
            admin.run("FLUSHALL ASYNC");
            await_measurements(&mut admin);
        }
    }
}
