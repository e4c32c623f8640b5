//! Commands that delete or overwrite a dangerous stream give the native reply, events and data.

use safestream::commands;
use testkit::{Cluster, Command, call};

use super::*;
use crate::support::callers::{Route, heard, listener, login};
use crate::support::checks::{assert_mentions, let_ticks_pass, writes};

/// `<dump>` is a string's payload.
const OVERWRITES: &[&str] = &[
    "SET s x",
    "set s x XX",
    "SET s x KEEPTTL",
    "SET s x EX 7200",
    "SETEX s 7200 x",
    "PSETEX s 7200000 x",
    "MSET other 1 s x s y",
    "MSETEX 2 text 1 s x XX KEEPTTL",
    "DELEX s",
    "EXPIRE s 0",
    "PEXPIRE s -5",
    "EXPIREAT s 1",
    "PEXPIREAT s 1 LT",
    "RENAME text s",
    "COPY text s REPLACE",
    "COPY small s REPLACE",
    "RESTORE s 0 <dump> REPLACE",
    "RESTORE s 1 <dump> ABSTTL REPLACE",
    "SUNIONSTORE s set",
    "SINTERSTORE s set missing",
    "SDIFFSTORE s set missing",
    "ZUNIONSTORE s 1 places",
    "ZINTERSTORE s 2 places set",
    "ZDIFFSTORE s 1 places",
    "ZRANGESTORE s places 0 -1",
    "GEOSEARCHSTORE s places FROMMEMBER a BYRADIUS 1 km",
    "GEORADIUS places 1 1 1 km STORE other STOREDIST s",
    "GEORADIUSBYMEMBER places a 1 km COUNT 1 STORE s",
    "SORT set BY store ALPHA STORE s",
    "BITOP NOT s text",
];

const FAILURES_AND_NO_OPS: &[&str] = &[
    "SET s x NX",
    "SET s x GET",
    "SET s x EX 0",
    "SET s x NX XX",
    "SET s x IFEQ y",
    "SET s",
    "SETEX s soon x",
    "MSET s x other",
    "MSETNX s x",
    "MSETEX 2 missing 1 s x XX",
    "MSETEX 1 s x NX",
    "MSETEX 1 s x EX never",
    "GETSET s x",
    "GETDEL s",
    "DELEX s IFEQ x",
    "EXPIRE s 0 NX",
    "EXPIRE s 0 GT",
    "EXPIRE s 0 SOON",
    "EXPIRE s 00",
    "RENAME missing s",
    "RENAME s s",
    "RENAMENX text s",
    "COPY text s",
    "COPY s text",
    "COPY s s REPLACE",
    "COPY s s DB 0 REPLACE",
    "COPY missing s REPLACE",
    "COPY text s REPLACE DB 99",
    "RESTORE s 0 damaged REPLACE",
    "RESTORE s -1 <dump> REPLACE",
    "RESTORE s 0 <dump>",
    "SUNIONSTORE s text",
    "SUNIONSTORE s s",
    "ZUNIONSTORE s 3 places",
    "GEORADIUS places 1 1 1 parsec STORE s",
    "SORT set STORE s",
    "BITOP NOT s text text",
];

struct Twin {
    server: Server,
    client: Client,
    events: Client,
}

impl Twin {
    fn start(setup: ServerBuilder) -> Self {
        let server = never_lazy(setup)
            .config("notify-keyspace-events KA")
            .start();
        Self {
            client: server.client(),
            events: listener(&server, "__keyspace@0__:*"),
            server,
        }
    }

    fn prepare(&mut self, line: &str) -> Command {
        let client = &mut self.client;
        client.pipeline([
            "FLUSHALL ASYNC",
            "SET text 1",
            "SADD set a b",
            "GEOADD places 1 1 a",
            "XADD small 1 n 1",
        ]);
        holding(PENDING).restore(client, "s");
        client.run("EXPIRE s 36000");
        heard(&mut self.events);
        let dump = client.run("DUMP text").bytes().to_vec();
        Command(
            line.split(' ')
                .map(|word| {
                    if word == "<dump>" {
                        dump.clone()
                    } else {
                        word.into()
                    }
                })
                .collect(),
        )
    }

    /// Without the pads and the scratch key.
    fn events(&mut self) -> Vec<String> {
        let mut events = heard(&mut self.events);
        events.retain(|event| !event.contains("safestream:") && !event.ends_with("xgroup-create"));
        events
    }
}

/// Every key, and whether `s` has a time to live of over five hours, a shorter one or none.
fn state(client: &mut Client) -> String {
    let ttl = client.run("TTL s").int();
    let mut keys = client.run("KEYS *").texts();
    keys.sort();
    let value = |key: &String| match &*call!(client, "TYPE", key).text() {
        "stream" => [
            call!(client, "XRANGE", key, "-", "+"),
            call!(client, "XINFO", "STREAM", key)["groups"].clone(),
        ]
        .to_vec(),
        "set" => vec![
            call!(client, "SCARD", key),
            call!(client, "SMISMEMBER", key, "a", "b"),
        ],
        _ => vec![call!(client, "DUMP", key)],
    };
    let values: Vec<_> = keys.iter().map(value).collect();
    format!(
        "{keys:?} {values:?} {}",
        ttl.min(1) + i64::from(ttl > 18_000)
    )
}

fn assert_native(lines: &[&str], is_overwrite: bool) {
    let (mut ours, mut plain) = (
        Twin::start(guard("protect")),
        Twin::start(Server::builder().without_module()),
    );
    let replica = ours.server.plain_replica();
    ours.client.await_discovery();
    let is_quiet = ours.client.is_at_least(7, 0);
    let mut overwrites = 0;
    for (number, line) in lines.iter().enumerate() {
        let route = Route::ALL[number % 3];
        if number == lines.len() / 2 && is_quiet {
            ours.client = ours.server.client().resp3();
            plain.client = plain.server.client().resp3();
        }
        let (command, _) = (ours.prepare(line), plain.prepare(line));
        let expected = route.ask(&mut plain.client, &command);
        // Not every server has every command and option.
        let is_freed = is_overwrite && expected.error().is_none();
        overwrites += i64::from(is_freed);
        let mut watcher = ours.server.client();
        watcher.run("WATCH s");
        assert_frees_lazily(&mut ours.client, is_freed.into(), |client| {
            assert_eq!(route.ask(client, &command), expected, "{line}")
        });
        assert_eq!(
            watcher.pipeline(["MULTI", "EXEC"])[1].is_nil(),
            is_freed,
            "{line}"
        );
        let (events, expected_events) = (ours.events(), plain.events());
        if is_quiet || !is_freed {
            assert_eq!(events, expected_events, "{line}");
        }
        assert!(events.ends_with(&expected_events), "{line}: {events:?}");
        replica.catch_up_with(&ours.server);
        let expected = state(&mut plain.server.client());
        for server in [&ours.server, &replica] {
            assert_eq!(state(&mut server.client()), expected, "{line}");
        }
    }
    assert_eq!(interventions(&mut ours.client)[..2], [overwrites, 0]);
    assert!(!is_overwrite || overwrites >= 25);
}

#[test]
fn each_overwrite_frees_the_stream_in_the_background() {
    assert_native(OVERWRITES, true);
}

#[test]
fn a_command_that_fails_or_declines_leaves_the_stream_alone() {
    assert_native(FAILURES_AND_NO_OPS, false);
}

#[test]
fn a_replica_without_the_module_frees_it_in_the_background_too() {
    let (server, mut client) = settled(guard("protect"));
    let replica = server.plain_replica();
    for command in ["SET s x", "EXPIRE s 0"] {
        plant(&mut client, "s");
        replica.catch_up_with(&server);
        assert_frees_lazily(&mut replica.client(), 1, |_| drop(client.run(command)));
    }
}

#[test]
fn copy_finds_its_destination_in_another_database() {
    let (_server, mut client) = settled(guard("protect"));
    client.run("SELECT 1");
    plant(&mut client, "s");
    client.pipeline(["SELECT 0", "SET s text"]);
    assert_frees_lazily(&mut client, 1, |client| {
        assert_eq!(client.run("COPY s s DB 1 REPLACE"), 1)
    });
    client.run("SET here 1");
    assert_eq!(
        client.pipeline(["DBSIZE", "SELECT 1", "DBSIZE", "GET s"])[..],
        [
            Reply::Int(2),
            client.run("SELECT 0"),
            Reply::Int(1),
            client.run("GET s")
        ]
    );
}

#[test]
fn refuse_and_warn_act_only_on_a_command_that_would_overwrite() {
    for (mode, counts) in [("refuse", [0, 1, 0]), ("warn", [0, 0, 1])] {
        let (_server, mut client) = settled(guard(mode));
        plant(&mut client, "s");
        assert!(client.run("SET s x NX").is_nil());
        assert_eq!(client.run("EXPIRE s 1000"), 1);
        let reply = client.ask("SET s x");
        assert_eq!(client.run("TYPE s") == "stream", mode == "refuse");
        if mode == "refuse" {
            assert_guard_refused(&reply);
        }
        assert_eq!(interventions(&mut client), counts);
    }
}

#[test]
fn no_stand_in_serves_a_user_who_lacks_the_native_command_or_the_key() {
    let (server, mut admin) = settled(guard("protect"));
    plant(&mut admin, "s");
    let migrate = format!("MIGRATE 127.0.0.1 {} s 0 1", server.port());
    let others = [
        "DEL s",
        "UNLINK s",
        DESTROY,
        IDLE_SCAN,
        "DUMP s",
        &migrate,
        "FLUSHDB",
        "FLUSHALL",
        "XINFO STREAM s FULL",
        "XADD s MAXLEN 0 * f v",
        "XTRIM s MAXLEN 0",
        "XACK s g 1",
        "XACKDEL s g IDS 1 1",
        "XNACK s g FAIL IDS 1 1",
        "XCLAIM s g c 0 1",
        "XAUTOCLAIM s g c 0 0",
    ];
    let before = writes(&mut admin);
    let stand_ins =
        commands::all().filter_map(|command| command.name.strip_prefix("stream.guard."));
    for native in stand_ins.filter(|native| !["xreadgroup", "refuse"].contains(native)) {
        let mut lines = OVERWRITES.iter().chain(&others);
        let line = lines
            .find(|line| line.to_lowercase().split(' ').next() == Some(native))
            .expect(native);
        if admin.has_command(native) {
            let keyless = (!native.starts_with("flush")).then(|| "~elsewhere +@all".into());
            for rules in keyless.into_iter().chain([format!("~* +@all -{native}")]) {
                Route::Direct.assert_denied(
                    &mut login(&server, "app", &rules),
                    format!("STREAM.GUARD.{line}"),
                );
            }
        }
    }
    assert_eq!(writes(&mut admin), before);
}

#[test]
fn no_right_is_widened() {
    let (server, mut admin) = settled(guard("protect"));
    plant(&mut admin, "s");
    admin.pipeline(["SET secret:a hidden", "SADD set a"]);
    let with_selector = "~* +multi +exec +discard +eval (+sort +stream.guard.sort ~s ~set)";
    for (rules, command) in [
        ("~* +@all -set", "SET s x"),
        ("~s +@all", "RENAME secret:a s"),
        ("~s +@all", "SUNIONSTORE s set"),
        ("~s ~set +@all", "SORT set BY nosort GET secret:* STORE s"),
        ("~* +@all -flushall", "FLUSHALL"),
        (with_selector, "SORT set BY nosort GET secret:* STORE s"),
        ("~* +@all -expire", "EXPIRE s 0"),
        ("~* +@all -xpending", "XPENDING s g - + 9999"),
    ] {
        // Redis 6.2 itself lets SORT read any key.
        if command.starts_with("SORT") && !admin.is_at_least(7, 0) {
            continue;
        }

        let mut user = login(&server, "app", rules);
        let stand_in = format!("STREAM.GUARD.{command}");
        for route in Route::ALL {
            route.fail(&mut user, command);
            route.fail(&mut user, &stand_in);
        }
        assert_eq!(admin.pending("s", "g"), PENDING, "{command}");
    }
    let rules = if admin.is_at_least(7, 0) {
        "+@all %R~* %W~s"
    } else {
        "+@all ~*"
    };
    let is_checkable = admin.is_at_least(7, 2) || !admin.is_at_least(7, 0);
    let reply = login(&server, "app", rules).ask("SORT set BY nosort GET secret:* STORE s");
    assert!(reply == 1 || !is_checkable, "{reply:?}");
}

#[test]
fn a_user_without_the_stand_in_is_turned_away_only_from_the_limit() {
    for (limit, is_turned_away) in [(0, true), (250, false)] {
        let (server, mut admin) = settled(guard_with_limit("protect", limit));
        let mut user = login(&server, "app", "~* +set +auth");
        plant(&mut admin, "s");
        let_ticks_pass(&mut admin);
        assert_eq!(user.ask("SET s x").error().is_some(), is_turned_away);
        assert_eq!(admin.run("TYPE s") == "stream", is_turned_away);
    }
}

#[test]
fn in_a_cluster_the_stand_ins_have_the_native_keys() {
    let cluster = Cluster::start(guard("protect"), 0);
    let mut client = cluster.client_for("{a}");
    client.await_discovery();
    plant(&mut client, "{a}s");
    call!(client, "SADD", "{a}set", 1);
    for command in [
        "SORT elsewhere STORE {a}s",
        "MSET {a}s 1 elsewhere 2",
        "ZUNIONSTORE {a}s 1 elsewhere",
    ] {
        assert!(client.ask(command).error().is_some());
    }
    assert_mentions(&client.fail("SUNIONSTORE {a}s {a}s"), &["WRONGTYPE"]);
    assert_frees_lazily(&mut client, 1, |client| {
        assert_eq!(client.run("SORT {a}set STORE {a}s"), 1)
    });
    assert_eq!(client.run("DBSIZE"), 2);
}
