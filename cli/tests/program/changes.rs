//! `delete`, `purge` and `jobs`.

use testkit::fixture::{self, Entry, Group, INCIDENT_GROUP, Pending, Stream};
use testkit::{Cluster, Id, Server, eventually, now_ms};

use crate::support::terminal::Terminal;
use crate::support::{PROGRAM, fill, on, pending, writes};

/// Its jobs over the stream `big` last for minutes.
fn slow() -> Server {
    let server = Server::builder()
        .module_args("slice-us 50 cpu-percent 1")
        .start();
    fixture::incident(300_000).restore(&mut server.client(), "big");
    server
}

fn in_terminal(server: &Server, line: &str) -> Terminal {
    let port = server.port().to_string();
    Terminal::start(
        &[
            vec![PROGRAM, "-t", "60", "-p", &port],
            line.split(' ').collect(),
        ]
        .concat(),
        [30, 160],
    )
}

fn running_jobs(server: &Server) -> i64 {
    server
        .client()
        .info("safestream")
        .int("safestream_jobs_running")
}

#[test]
fn a_destructive_command_shows_what_it_would_do_and_needs_a_yes() {
    let server = Server::start();
    let mut client = server.client();
    fill(&mut client, "s", 3000);
    client.run("XREADGROUP GROUP g heir STREAMS s >");
    let before = writes(&server);
    for (command, preview) in [
        (
            "delete s",
            "delete stream s, with 3,001 entries, every group and 3,001 pending entries",
        ),
        (
            "delete s --group g",
            "delete group g of stream s, and drop 3,001 pending entries",
        ),
        (
            "delete s --group g --lazyfree",
            "drop 3,001 pending entries",
        ),
        (
            "delete s --group g --consumer worker",
            "and drop 3,000 pending entries",
        ),
        (
            "delete s --group g --consumer worker --handover heir",
            "hand 3,000 pending entries to heir",
        ),
        ("purge s g --all", "drop 3,001 pending entries of group g"),
        (
            "purge s g --all --lazyfree",
            "drop 3,001 pending entries of group g",
        ),
        (
            "purge s g --consumer heir --range - +",
            "drop 1 pending entry of",
        ),
        ("purge s g --idle 1h", "drop 0 pending entries"),
    ] {
        on(&server, command).answering("n\n").exits(1).says(&[
            preview,
            "2 consumers",
            "Nothing was changed",
        ]);
        on(&server, command).exits(1).says(&["--yes"]);
        on(&server, &format!("{command} --dry-run --yes"))
            .exits(0)
            .says(&[preview]);
    }
    assert_eq!(
        on(&server, "purge s g --all --dry-run --json")
            .exits(0)
            .json()["affected"],
        3001
    );
    on(&server, "purge s g").exits(2).says(&["--all"]);
    on(&server, "delete s --if-idle 1h --yes")
        .exits(2)
        .says(&["was seen"]);
    on(&server, "delete typo --yes")
        .exits(1)
        .says(&["There is no stream typo"]);
    assert_eq!(writes(&server), before);

    on(&server, "purge s g --consumer heir")
        .answering("y\n")
        .exits(0)
        .says(&["is done", "Pending entries affected: 1."]);
    assert_eq!(pending(&mut client, "s", "g"), 3000);
    let job = on(&server, "delete s --yes --json").exits(0).json();
    assert_eq!(
        (&job["state"], &job["affected"]),
        (&"done".into(), &3000.into())
    );
    assert_eq!(client.run("DBSIZE"), 0);
}

#[test]
fn ctrl_c_says_that_the_job_goes_on_and_jobs_steers_it() {
    let server = slow();
    let mut terminal = in_terminal(&server, &format!("purge big {INCIDENT_GROUP} --all"));
    terminal.shows(&["300,000 pending entries", "Go ahead?"]);
    terminal.press("y\n");
    terminal.shows(&["/300,000", "%", "about", " left"]);
    terminal.press("\x03");
    assert_eq!(terminal.exit_code(), 130);
    let job = &on(&server, "jobs --json").exits(0).json()[0];
    let id = job["id"].as_str().expect("an ID");
    terminal.shows(&["goes on", &format!("safestream jobs cancel {id}")]);
    assert_eq!(
        (&job["state"], &job["dry-run"]),
        (&"running".into(), &0.into())
    );

    let mut watcher = in_terminal(&server, &format!("jobs watch {id}"));
    for (verb, state) in [
        ("pause", "paused"),
        ("resume", "running"),
        ("cancel", "cancelled"),
    ] {
        watcher.shows(&["/300,000"]);
        assert_eq!(
            on(&server, &format!("jobs {verb} {id} --json"))
                .exits(0)
                .json()["state"],
            state
        );
    }
    assert_eq!(watcher.exit_code(), 1);
    on(&server, "jobs cancel unknown")
        .exits(1)
        .says(&["unknown"]);
}

#[test]
fn ctrl_c_before_the_yes_changes_nothing_and_leaves_no_job() {
    let server = slow();
    let before = writes(&server);
    for (options, awaited) in [("--all", "Go ahead?"), ("--orphans", "/300,000")] {
        let mut terminal = in_terminal(&server, &format!("purge big {INCIDENT_GROUP} {options}"));
        terminal.shows(&[awaited]);
        terminal.press("\x03");
        assert_eq!(terminal.exit_code(), 130);
        terminal.shows(&["Nothing was changed"]);
        eventually("no job runs", || running_jobs(&server) == 0);
    }
    assert_eq!(writes(&server), before);
}

#[test]
fn a_node_that_dies_under_a_job_is_not_taken_for_the_jobs_end() {
    let mut server = slow();
    assert_eq!(
        on(&server, "delete big --yes --detach --json")
            .exits(0)
            .json()["state"],
        "running"
    );
    let mut terminal = in_terminal(&server, "delete big --yes");
    terminal.shows(&["has started"]);
    server.kill();
    assert_eq!(terminal.exit_code(), 2);
    terminal.shows(&["does not answer", "was not stopped"]);
}

#[test]
fn in_a_cluster_a_command_finds_its_keys_node() {
    let cluster = Cluster::start(Server::builder(), 0);
    for key in ["a", "b", "c"] {
        let mut client = cluster.client_for(key);
        fill(&mut client, key, 5);
        on(&cluster.nodes[0], &format!("delete {key} --group g --yes")).exits(0);
        assert_eq!(client.run(format!("XINFO GROUPS {key}")).items().len(), 0);
    }
    assert_eq!(
        on(&cluster.nodes[0], "jobs --json")
            .exits(0)
            .json()
            .as_array()
            .map(Vec::len),
        Some(3)
    );
}

#[test]
fn the_preview_knows_of_a_live_consumer_that_holds_nothing_and_of_orphans() {
    let server = Server::start();
    let mut client = server.client();
    let dead = Group::new("g")
        .consumers("dead-", 12, now_ms() - 3 * 3_600_000)
        .pending(120, |index| Pending {
            id: Id::new(index + 1, 0),
            owner: index as usize % 12,
            delivered_ms: 1,
            deliveries: 1,
        });
    let entries =
        Stream::new().entries(72, |index| Entry::new(Id::new(index + 49, 0), [("f", "v")]));
    entries.group(dead).restore(&mut client, "s");
    on(&server, "delete s --dry-run")
        .exits(0)
        .says(&["last seen 3h ago"]);
    client.run("XGROUP CREATECONSUMER s g live");
    let preview = on(
        &server,
        "delete s --group g --consumer dead-0 --handover live --dry-run",
    )
    .exits(0);
    preview.says(&["hand 6 pending entries", "orphans dropped: 4", "s ago"]);
}
