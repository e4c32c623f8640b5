//! `delete`, `purge`, `trim` and `reap`.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::support::relay::relay;

/// Old and young entries with gaps, and two groups that hold some of them, of the gaps and of what was trimmed.
fn generated(seed: u64) -> (Stream, Vec<Id>) {
    let (mut random, now) = (SmallRng::seed_from_u64(seed), now_ms());
    let id = |index: u64| {
        Id::new(
            now - if index < 150 { 900 * HOUR_MS } else { HOUR_MS } + index / 3,
            index % 3,
        )
    };
    let entries = (20..700).map(|index| Entry::new(id(index), [("f", "v")]));
    let mut stream = Stream::new().entry_list(entries.collect());
    for name in ["g", "other"] {
        let (read, from) = (random.random_range(300..700), random.random_range(0..290));
        let mut rows = Vec::new();
        for index in (0..10).chain(from..read) {
            let (owner, hours, deliveries) = (
                random.random_range(0..2),
                random.random_range(0..3),
                random.random_range(1..4),
            );
            rows.extend(random.random_bool(0.6).then(|| Pending {
                id: id(index),
                owner,
                delivered_ms: now - hours * HOUR_MS,
                deliveries,
            }));
        }
        rows.sort_by_key(|row| row.id);
        rows.dedup_by_key(|row| row.id);
        let group = Group::new(name)
            .last_delivered(id(read - 1))
            .consumers("c", 3, now)
            .consumers("gone", 30, now - 2 * HOUR_MS);
        stream = stream.group(group.pending_list(rows));
    }
    (
        stream,
        Vec::from_iter((0..8).map(|_| id(random.random_range(20..700)))),
    )
}

/// The entries, and each group's position, consumers and pending entries, with their idle times in hours.
fn state(client: &mut Client) -> Vec<String> {
    if client.run("EXISTS s") == 0 {
        return Vec::new();
    }
    let mut lines = Vec::from_iter(
        client
            .run("XRANGE s - +")
            .items()
            .iter()
            .map(|entry| entry[0].text()),
    );
    for group in client.run("XINFO GROUPS s").items() {
        lines.push(format!(
            "{} at {}",
            group["name"].text(),
            group["last-delivered-id"].text()
        ));
        let consumers = call!(client, "XINFO", "CONSUMERS", "s", group["name"]);
        lines.extend(
            consumers
                .items()
                .iter()
                .map(|consumer| consumer["name"].text()),
        );
        let rows = call!(client, "XPENDING", "s", group["name"], "-", "+", 1000);
        let line = |row: &testkit::Reply| {
            format!(
                "{} {} {} {}",
                row[0].text(),
                row[1].text(),
                row[2].int() as u64 / HOUR_MS,
                row[3].int()
            )
        };
        lines.extend(rows.items().iter().map(line));
    }
    lines
}

#[test]
fn each_command_leaves_and_reports_what_the_module_does() {
    let servers = [plain(), Server::start()];
    let commands = [
        "delete s",
        "delete s --group g",
        "delete s --group g --consumer c0",
        "delete s --group g --consumer c0 --handover c2",
        "purge s g --all",
        "purge s g --orphans",
        "purge s g --idle 90m --min-deliveries 2 --consumer c1",
        "reap s g --idle 1h",
        "trim s",
        "trim s --max-length 650",
        "trim s --max-age 1d",
        "trim s --max-age 1d --max-length 400",
    ];
    for (seed, command) in (0..).zip(commands.iter().chain(&commands[8..]).chain(&commands[8..])) {
        let (stream, deleted) = generated(seed);
        let [found, expected] = servers.each_ref().map(|server| {
            let mut client = server.client();
            stream.replace(&mut client, "s");
            call!(client, "XDEL", "s", deleted);
            let (before, run) = (writes(server), |option| {
                on(server, &format!("{command} --json {option}"))
                    .exits(0)
                    .json()
            });
            let planned = run("--dry-run");
            assert_eq!(writes(server), before);
            let job = run("--yes");
            assert_eq!(job["affected"], planned["affected"], "{command}");
            let names = job
                .as_object()
                .map(|job| Vec::from_iter(job.keys().cloned()));
            let figures = [
                "kind",
                "state",
                "total",
                "affected",
                "orphans-dropped",
                "blocked-by",
            ]
            .map(|field| job[field].clone());
            (names, figures, state(&mut client))
        });
        assert_eq!(found, expected, "{command}, seed {seed}");
    }
}

#[test]
fn a_key_is_freed_in_the_background_here_and_on_a_replica() {
    let server = plain();
    let replica = server.plain_replica();
    trap(&mut server.client(), 5000);
    on(&server, "delete big")
        .answering("y\n")
        .exits(0)
        .says(&["5,000 pending", "4 consumers, last seen"]);
    replica.catch_up_with(&server);
    assert_freed_in_the_background(&mut server.client());
    assert_freed_in_the_background(&mut replica.client());
}

#[test]
fn on_a_full_server_too() {
    let server = plain();
    let mut client = server.client();
    trap(&mut client, 5000);
    fill(&mut client, "s", 50);
    client.run("CONFIG SET maxmemory 1");
    on(&server, "purge s g --all --yes").exits(0);
    assert_eq!(
        on(&server, "trim s --yes --json").exits(0).json()["affected"],
        50
    );
    // Redis 6.2 refuses every `XGROUP` there.
    if !client.is_at_least(7, 0) {
        on(&server, "delete big --yes")
            .exits(2)
            .says(&["OOM", "safestream purge"]);
        return assert_eq!(pending(&mut client, "big", INCIDENT_GROUP), 5000);
    }
    on(&server, "delete s --group g --yes").exits(0);
    on(&server, "delete big --yes").exits(0);
    assert_freed_in_the_background(&mut client);
}

#[test]
fn a_consumer_that_reads_at_the_last_moment_keeps_its_message() {
    for (command, code) in [
        ("reap s g --idle 0s", 0),
        ("delete s --group g --consumer late", 1),
    ] {
        let server = plain();
        let mut client = server.client();
        fill(&mut client, "s", 0);
        client.run("XGROUP CREATECONSUMER s g late");
        let mut late = server.client();
        let port = relay(&server, move |sent| {
            if sent.contains("MULTI") {
                late.run("XREADGROUP GROUP g late STREAMS s >");
            }
        });
        let job = program(&format!("-t 60 -p {port} {command} --yes --json"))
            .exits(code)
            .json();
        assert_eq!(job["affected"], 0);
        let rows = client.run("XPENDING s g - + 10");
        assert!(
            rows.items().len() == 1 && rows[0][1] == "late" && rows[0][3] == 1,
            "{rows:?}"
        );
    }
}

#[test]
fn a_purge_spares_what_is_delivered_meanwhile_and_not_what_a_rewound_group_held() {
    let server = plain();
    let mut client = server.client();
    fill(&mut client, "s", 100);
    let mut worker = server.client();
    let port = relay(&server, move |sent| {
        if sent.contains("XACK") {
            worker.run("XREADGROUP GROUP g busy STREAMS s >");
        }
    });
    assert_eq!(
        program(&format!("-t 60 -p {port} purge s g --all --yes --json"))
            .exits(0)
            .json()["affected"],
        100
    );
    assert_eq!(client.run("XPENDING s g - + 10")[0][1], "busy");

    fixture::incident(500).restore(&mut client, "rewound");
    call!(client, "XGROUP", "SETID", "rewound", INCIDENT_GROUP, 0);
    on(
        &server,
        &format!(
            "purge rewound {INCIDENT_GROUP} --range - {} --yes",
            now_ms() - 20_000
        ),
    )
    .exits(0);
    assert!(pending(&mut client, "rewound", INCIDENT_GROUP) < 241);
}

#[test]
fn if_idle_needs_proof_that_nobody_reads() {
    let server = plain();
    let mut client = server.client();
    let quiet = |age_ms: u64| {
        let entry = Entry::new(Id::new(now_ms() - age_ms, 0), [("f", "v")]);
        Stream::new()
            .entry_list(vec![entry])
            .group(Group::new("g").consumer("c", now_ms() - 2 * HOUR_MS))
    };
    let delete = || on(&server, "delete s --group g --if-idle 1h --yes");
    quiet(HOUR_MS / 4).restore(&mut client, "s");
    delete().exits(2).says(&["will be known in 4"]);
    client.run("XGROUP SETID s g $");
    delete().exits(2).says(&["leave --if-idle out"]);
    client.run("XGROUP CREATECONSUMER s g live");
    delete().exits(2).says(&["live", "was seen"]);
    quiet(2 * HOUR_MS).replace(&mut client, "s");
    delete().exits(0);
}

#[test]
fn what_cannot_be_done_is_refused_and_changes_nothing() {
    let server = plain();
    let (replica, mut client) = (server.plain_replica(), server.client());
    fill(&mut client, "s", 5);
    client.pipeline(["SET text x", "XADD log 1 f v"]);
    let before = writes(&server);
    for (line, code, cause) in [
        ("delete s --detach", 2, "--detach"),
        ("delete text", 2, "WRONGTYPE"),
        ("delete s --group typo", 1, "There is no group typo"),
        (
            "delete s --group g --consumer typo",
            1,
            "There is no consumer typo",
        ),
        (
            "delete s --group g --consumer worker --handover worker",
            2,
            "another consumer",
        ),
        ("purge s g --range 9 1", 2, "after its end"),
        ("reap s g --lazyfree", 2, "use --idle"),
        ("trim log", 0, "affected: 0"),
        ("trim log --max-age 1s", 0, "not times"),
    ] {
        on(&server, &format!("{line} --yes"))
            .exits(code)
            .says(&[cause]);
    }
    assert_eq!(writes(&server), before);
    replica.catch_up_with(&server);
    for line in ["delete s", "delete s --group g", "purge s g --all"] {
        on(&replica, &format!("{line} --yes"))
            .exits(2)
            .says(&["is a replica"]);
    }
}

#[test]
fn an_entry_that_a_worker_claims_at_the_last_moment_is_not_dropped() {
    for command in [
        "purge s g --idle 1m",
        "purge s g --consumer c0",
        "delete s --group g --consumer c0",
    ] {
        let server = plain();
        let mut client = server.client();
        let held = |index| Pending {
            id: Id::new(index + 1, 0),
            owner: 0,
            delivered_ms: now_ms() - HOUR_MS,
            deliveries: 1,
        };
        let group = Group::new("g")
            .last_delivered(Id::new(5, 0))
            .consumers("c", 1, 1)
            .pending(5, held);
        Stream::new()
            .entries(5, |index| Entry::new(Id::new(index + 1, 0), [("f", "v")]))
            .group(group)
            .restore(&mut client, "s");
        let mut worker = server.client();
        let port = relay(&server, move |sent| {
            if sent.contains("3-0") && (sent.contains("XACK") || sent.contains("XCLAIM")) {
                worker.run("XCLAIM s g live 0 3-0");
            }
        });
        let job = program(&format!("-t 60 -p {port} {command} --yes --json"))
            .exits(0)
            .json();
        assert_eq!(job["affected"], 4, "{command}");
        assert_eq!(client.run("XPENDING s g - + 9 live")[0][0], "3-0");
        assert!(!format!("{:?}", client.run("XINFO CONSUMERS s g")).contains("safestream"));
    }
}

#[test]
fn nor_is_one_that_had_only_just_been_delivered_when_the_program_is_slow() {
    let server = plain();
    let mut client = server.client();
    fill(&mut client, "s", 5);
    let (mut worker, id) = (server.client(), client.run("XPENDING s g")[1].text());
    let port = relay(&server, move |sent| {
        if sent.contains("XRANGE") && worker.run("XPENDING s g - + 1 live").items().is_empty() {
            call!(worker, "XCLAIM", "s", "g", "live", 0, id);
            std::thread::sleep(std::time::Duration::from_millis(1200));
        }
    });
    let job = program(&format!(
        "-t 60 -p {port} purge s g --consumer worker --yes --json"
    ))
    .exits(0)
    .json();
    assert_eq!(
        (&job["affected"], pending(&mut client, "s", "g")),
        (&json!(4), 1)
    );
}

#[test]
fn the_next_run_finishes_a_page_that_was_cut_off() {
    let server = plain();
    let mut client = server.client();
    fill(&mut client, "s", 5);
    client.run("XAUTOCLAIM s g safestream:dropping 0 0");
    on(&server, "purge s g --consumer worker --yes")
        .exits(0)
        .says(&["also dropped 5"]);
    assert_eq!(client.run("XINFO GROUPS s")[0]["consumers"], 1);
}
