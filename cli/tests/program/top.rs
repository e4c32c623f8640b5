//! `top`, in a pseudo-terminal and as JSON.

use std::io::{BufRead, BufReader};
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use testkit::{Cluster, Server, ServerBuilder, call, cmd, eventually};

use crate::support::terminal::Terminal;
use crate::support::{HOSTILE, PROGRAM, bury, fill, on};

const DOWN: &str = "\x1b[B";

fn brisk() -> ServerBuilder {
    Server::builder().module_args("monitor-interval-ms 50")
}

fn top(server: &Server, variable: &str) -> Terminal {
    Terminal::start(
        &[
            variable,
            PROGRAM,
            "-p",
            &server.port().to_string(),
            "top",
            "-i",
            "200ms",
        ],
        [45, 140],
    )
}

fn is_coloured(terminal: &Terminal) -> bool {
    let screen = terminal.screen();
    let mut cells = (0..45).flat_map(|row| (0..140).map(move |column| (row, column)));
    cells.any(|(row, column)| {
        screen
            .cell(row, column)
            .is_some_and(|cell| cell.fgcolor() != vt100::Color::Default)
    })
}

#[test]
fn it_shows_findings_opens_a_group_and_gives_the_terminal_back() {
    let server = brisk().start();
    let mut client = server.client();
    fill(&mut client, "orders", 40);
    bury(&mut client, "orders", "orders:dlq", "card declined");
    fill(&mut client, "mail", 1);
    client.run("XTRIM mail MAXLEN 0");
    let mut terminal = top(&server, "NO_COLOR=");
    let text = terminal.shows(&[
        "2 groups on 1 node, 1 with findings, 40 pending",
        "orphans",
        "▁▁",
    ]);
    assert!(text.find("mail") < text.find("orders") && is_coloured(&terminal));

    terminal.press(DOWN);
    terminal.press("\r");
    terminal.shows(&[
        "Group g of orders",
        "Consumers",
        "worker",
        "card declined",
        "Diagnosis",
    ]);
    terminal.press("\x1b");
    terminal.shows(&["FINDINGS"]);
    terminal.press("s/ord\r");
    eventually("only one is found", || {
        !terminal
            .shows(&["sort: pending", "orders"])
            .contains("mail")
    });
    for size in [[1, 1], [3, 20], [45, 140]] {
        terminal.resize(size);
        terminal.press("Gg\rG\x7f");
    }
    terminal.press("q");
    assert_eq!(terminal.exit_code(), 0);
    assert!(!terminal.screen().hide_cursor());
}

#[test]
fn a_key_pressed_during_a_resize_is_not_left_waiting() {
    let server = brisk().start();
    let mut terminal = top(&server, "NO_COLOR=");
    terminal.press("/");
    let mut typed = String::new();
    for round in 0..40 {
        // The first key has the program drawing when the resize and the second key arrive.
        terminal.press("x");
        terminal.resize([45 - round % 2, 140]);
        sleep(Duration::from_micros(50 * u64::from(round)));
        terminal.press("y");
        typed += "xy";
        terminal.shows(&[&typed]);
    }
}

#[test]
fn no_name_steers_the_terminal_and_no_color_is_honoured() {
    let server = brisk().start();
    let mut client = server.client();
    fill(&mut client, HOSTILE, 2);
    call!(client, "XGROUP", "CREATECONSUMER", HOSTILE, "g", HOSTILE);
    bury(&mut client, HOSTILE, "q", HOSTILE);
    call!(client, "XTRIM", HOSTILE, "MAXLEN", 0);
    let mut terminal = top(&server, "NO_COLOR=1");
    terminal.shows(&["a\\x1b]0;owned", "orphans"]);
    assert!(!is_coloured(&terminal));
    terminal.press("\r");
    terminal.shows(&["Latest dead letters in q", "Diagnosis"]);
    terminal.press("\x03");
    assert_eq!(terminal.exit_code(), 0);
    let sent = String::from_utf8(terminal.bytes()).expect("UTF-8");
    assert!(!sent.contains("\x1b]") && !sent.contains(['\x07', '\u{9b}', '\u{202e}']));
}

#[test]
fn a_node_that_hangs_is_shown_as_such_while_the_others_stay_live() {
    let cluster = Cluster::start(brisk(), 0);
    ["a", "b"]
        .iter()
        .for_each(|key| fill(&mut cluster.client_for(*key), *key, 1));
    let (first, mut other) = (
        &cluster.nodes[cluster.owner_of("a")],
        cluster.client_for("b"),
    );
    let terminal = top(first, "NO_COLOR=");
    terminal.shows(&["2 groups on 3 nodes"]);
    first.freeze();
    other.run("XREADGROUP GROUP g worker STREAMS b >");
    terminal.shows(&[
        &format!("UNAVAILABLE: 127.0.0.1:{}", first.port()),
        "1 group on 3 nodes",
        "2 pending",
    ]);
    first.thaw();
    terminal.shows(&["2 groups on 3 nodes"]);
}

/// Rates depend on the clock, but their proportions within one refresh do not.
#[test]
fn the_rates_are_in_the_proportions_of_what_happened() {
    let server = brisk().start();
    let mut client = server.client();
    let has_counters = client.is_at_least(7, 0);
    client.run("XGROUP CREATE s g 0 MKSTREAM");
    client.run(format!(
        "STREAM.POLICY SET s g {}",
        if has_counters {
            "RETRY 3600000"
        } else {
            "ALERT 99"
        }
    ));
    let mut child = on(&server, "top --json -i 300ms --count 300").spawn();
    let lines = BufReader::new(child.stdout.take().expect("a pipe")).lines();
    let rates = |line: std::io::Result<String>| {
        let line: Value = serde_json::from_str(&line.expect("text")).expect("JSON");
        ["in", "acknowledged", "retried", "dead-lettered"]
            .map(|name| line["groups"][0]["rates"][name].as_f64())
    };
    let mut refreshes = lines.map(rates);
    assert!(refreshes.any(|rates| rates == [Some(0.0); 4]));

    let mut first = 0;
    let found = refreshes.find(|rates| {
        let ids: Vec<_> = (first..first + 100)
            .map(|n| format!("{}-0", n + 1))
            .collect();
        first += 100;
        let mut burst = vec![cmd!("MULTI")];
        burst.extend(ids.iter().map(|id| cmd!("XADD", "s", id, "f", "v")));
        burst.push("XREADGROUP GROUP g c COUNT 100 STREAMS s >".into());
        burst.push(cmd!("XACK", "s", "g", ids[..50].to_vec()));
        burst.push(cmd!(
            "STREAM.DLQ",
            "ADD",
            "s",
            "q",
            "g",
            "why",
            ids[50..60].to_vec()
        ));
        if has_counters {
            burst.push(cmd!(
                "STREAM.NACK",
                "s",
                "g",
                "c",
                "IDS",
                20,
                ids[60..80].to_vec()
            ));
            burst.push("XREADGROUP GROUP g c COUNT 100 STREAMS s >".into());
        }
        burst.push(cmd!("EXEC"));
        client.pipeline(burst);
        let unit = rates[3].unwrap_or(0.0) / 10.0;
        let counts = rates.map(|rate| rate.map(|rate| (rate / unit).round()));
        counts
            == if has_counters {
                [100.0, 50.0, 20.0, 10.0].map(Some)
            } else {
                [None, None, Some(0.0), Some(10.0)]
            }
    });
    child.kill().expect("it is stopped");
    child.wait().expect("it ends");
    assert!(found.is_some());
}

#[test]
fn it_says_what_it_leaves_out_and_what_it_needs() {
    let server = brisk().module_args("metrics-max-groups 1").start();
    let mut client = server.client();
    ["a", "b"].iter().for_each(|key| fill(&mut client, *key, 1));
    top(&server, "NO_COLOR=").shows(&["leaves out its 1 group"]);
    on(&server, "top").exits(2).says(&["needs a terminal"]);
    let unmonitored = Server::builder()
        .module_args("monitor-interval-ms 0")
        .start();
    on(&unmonitored, "top --json --count 1 -i 100ms")
        .exits(2)
        .says(&["monitor-interval-ms"]);
}

#[test]
fn a_deleted_group_stays_gone_although_the_monitor_still_lists_it() {
    let server = Server::builder()
        .module_args("monitor-interval-ms 86400000")
        .start();
    let mut client = server.client();
    fill(&mut client, "s", 1);
    let mut child = on(&server, "top --json -i 100ms --count 600").spawn();
    let lines = BufReader::new(child.stdout.take().expect("a pipe")).lines();
    let mut is_listed = lines.map(|line| line.expect("text").contains("\"group\":"));
    assert!(is_listed.any(|is_listed| is_listed));
    client.run("XGROUP DESTROY s g");
    assert!(is_listed.any(|is_listed| !is_listed));
    let later: Vec<_> = is_listed.take(5).collect();
    child.kill().expect("it is stopped");
    child.wait().expect("it ends");
    assert_eq!(later, [false; 5]);
}
