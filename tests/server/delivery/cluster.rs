//! Served reads in a cluster.

use super::*;
use crate::support::callers::blocked_on;
use crate::support::letters::contents;
use crate::support::migration::Migration;
use testkit::Cluster;

/// Its slot is on node 0.
const KEY: &str = "{b}s";

/// What readers are told when the slot leaves: one blocked throughout, one that comes halfway.
fn told_during_migration(
    cluster: &Cluster,
    migrate: impl FnOnce(&mut Migration, &mut dyn FnMut(&mut Client)),
) -> Vec<String> {
    let wait = format!("XREADGROUP GROUP g a BLOCK 0 STREAMS {KEY} >");
    let (mut reader, _) = blocked_on(&cluster.nodes[0], &wait);
    let mut told = Vec::new();
    migrate(&mut Migration::of(cluster, KEY), &mut |source| {
        told.push(source.ask(&wait))
    });
    told.push(reader.read());
    let port = cluster.nodes[1].port().to_string();
    told.iter()
        .map(|reply| format!("{reply:?}").replace(&port, "port"))
        .collect()
}

#[test]
fn readers_are_redirected_as_native_ones_and_the_leases_follow_the_slot() {
    for is_atomic in [false, true] {
        let [plain, cluster] = [Server::builder().without_module(), Server::builder()]
            .map(|setup| Cluster::start(setup, 0));
        for mut client in [plain.client_for(KEY), cluster.client_for(KEY)] {
            call!(client, "XGROUP", "CREATE", KEY, "g", 0, "MKSTREAM");
            client.pipeline([1, 2].map(|n| cmd!("XADD", KEY, n, "n", n)));
        }
        let mut client = cluster.client_for(KEY);
        if !set(&mut client, KEY, &format!("{RETRY} MAXPENDING 2")) {
            return;
        }
        for mut client in [plain.client_for(KEY), cluster.client_for(KEY)] {
            call!(client, "XREADGROUP", "GROUP", "g", "a", "STREAMS", KEY, ">");
        }
        call!(
            client,
            "STREAM.NACK",
            KEY,
            "g",
            "a",
            "DELAY",
            HOUR_MS,
            "IDS",
            1,
            1
        );
        assert!(
            client
                .fail(format!("XREADGROUP GROUP g a STREAMS {KEY} other > >"))
                .starts_with("CROSSSLOT")
        );

        let told = |cluster: &Cluster| {
            told_during_migration(cluster, |migration, halfway| match is_atomic {
                true => migration.atomically(),
                false => migration.key_by_key_with(|key| key == KEY, halfway),
            })
        };
        let served = told(&cluster);
        // This release crashes when it redirects a native blocked reader, so it is no reference.
        if client.info("server").get("redis_version") == Some("7.2.0") {
            assert!(
                served.iter().all(|reply| reply.contains(":port")),
                "{served:?}"
            );
        } else {
            assert_eq!(served, told(&plain));
        }

        let mut client = cluster.nodes[1].client();
        eventually("the slot has arrived", || {
            client
                .ask(cmd!("STREAM.NACK", KEY, "g", "a", "IDS", 1, 2))
                .error()
                .is_none()
        });
        call!(client, "XADD", KEY, 3, "n", 3);
        assert_eq!(
            delivered(&call!(
                client,
                "XREADGROUP",
                "GROUP",
                "g",
                "b",
                "STREAMS",
                KEY,
                ">"
            )),
            [2]
        );
    }
}

#[test]
fn a_streams_rules_hold_whichever_of_its_keys_is_moved_first() {
    let orders: [fn(&str) -> bool; 4] = [
        |key| key == KEY,
        |key| key.contains(":policy:"),
        |key| key.contains(":notes:"),
        |key| key.ends_with(":dlq"),
    ];
    for (is_early, by_template) in orders
        .into_iter()
        .flat_map(|order| [(order, false), (order, true)])
    {
        let cluster = Cluster::start(Server::builder(), 0);
        let mut client = cluster.client_for(KEY);
        call!(client, "XGROUP", "CREATE", KEY, "g", 0, "MKSTREAM");
        client.pipeline((1..=9).map(|n| cmd!("XADD", KEY, n, "n", n)));
        let rules = |queue: &str| format!("{RETRY} DLQ {queue} MAXDELIVERIES 5 MAXPENDING 3");
        let queue = format!("{KEY}:dlq");
        or_refused!(set(&mut client, KEY, &rules(&queue)).then_some(()));
        if by_template {
            let template = format!("STREAM.TEMPLATE SET t {KEY} * {}", rules(":dlq"));
            cluster
                .nodes
                .iter()
                .for_each(|node| _ = node.client().run(&*template));
            call!(client, "STREAM.POLICY", "DEL", KEY, "g");
        }
        let read = format!("XREADGROUP GROUP g a STREAMS {KEY} >");
        let nack = |options: &str| format!("STREAM.NACK {KEY} g a {options}");
        client.pipeline([
            read.clone(),
            nack("FATAL IDS 1 1"),
            nack("DELAY 9000000 IDS 1 2"),
        ]);

        let mut target = cluster.nodes[1].client();
        Migration::of(&cluster, KEY).key_by_key_with(is_early, |source| {
            let mut ask = |command: String| match source.ask(&*command) {
                reply if reply.error().is_some_and(|error| error.starts_with("ASK")) => {
                    target.pipeline(["ASKING", &command]).remove(1)
                }
                reply => reply,
            };
            assert_eq!(delivered(&ask(read.clone())), [4]);
            assert_eq!(ask(format!("XADD {KEY} MAXLEN 8 10 n 10")), "10-0");
            assert!(ask(nack("DELAY 9000000 IDS 1 3")).error().is_none());
            let fatal = ask(nack("FATAL IDS 1 4"));
            assert!(
                fatal
                    .error()
                    .is_none_or(|error| error.starts_with("TRYAGAIN")),
                "{fatal:?}"
            );
        });
        eventually("the slot has arrived", || {
            target.ask(nack("FATAL IDS 1 4")).error().is_none()
        });
        call!(target, "XTRIM", KEY, "MAXLEN", 8);
        let mut saved: Vec<_> = contents(&mut target, &queue)
            .iter()
            .map(|record| record["n"].text())
            .collect();
        saved.sort();
        assert_eq!(saved, ["1", "2", "4"]);
        assert_eq!(delivered(&target.run(read)), [5, 6]);
        eventually("the old node has let go", || {
            client.stat("policies") + client.stat("policies_held_up") == 0
        });
    }
}

#[test]
fn a_queue_that_moves_with_its_stream_brings_its_own_rules() {
    let cluster = Cluster::start(Server::builder(), 0);
    let (mut client, mut target) = (cluster.client_for(KEY), cluster.nodes[1].client());
    for (key, queue) in [(KEY, "{b}slow"), ("{b}slow", "{b}dead")] {
        call!(client, "XGROUP", "CREATE", key, "g", 0, "MKSTREAM");
        or_refused!(
            set(
                &mut client,
                key,
                &format!("{RETRY} DLQ {queue} MAXDELIVERIES 5")
            )
            .then_some(())
        );
    }
    client.pipeline([
        "XADD {b}dead 1 n 0",
        "XADD {b}slow 1 n 1",
        "XREADGROUP GROUP g a STREAMS {b}slow >",
    ]);
    Migration::of(&cluster, KEY).key_by_key_with(
        |key| key == KEY,
        |_| {
            target.pipeline(["ASKING", "XADD {b}slow MAXLEN 1 2 n 2"]);
        },
    );
    assert_eq!(target.run("XLEN {b}dead"), 2);
}
