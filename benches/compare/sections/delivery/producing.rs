//! The server's CPU time for a pipelined `XADD`, by how near its cap comes to the pending entries.

use testkit::{Client, Command, Server, call, cmd};

use super::policy;
use crate::data::{DLQ, GROUP, KEY};
use crate::measure::wait_until_quiet;
use crate::report::{Report, table};

const CAP: u64 = 10_000;
const TRIMMED: u64 = 100_000;
const ADDS_IN_A_TURN: u64 = 1000;
/// The servers take turns, so that a busy spell of the machine hits all of them.
const TURNS: usize = 41;

/// A name, the kind of cap, and whether the consumer acknowledges.
const CASES: [(&str, Option<&str>, bool); 5] = [
    ("no cap", None, true),
    ("MAXLEN ~, far from pending entries", Some("~"), true),
    ("MAXLEN =, far from pending entries", Some("="), true),
    ("MAXLEN ~, all entries pending", Some("~"), false),
    ("MAXLEN =, all entries pending", Some("="), false),
];

pub fn measure(report: &mut Report) {
    let head = ["Server CPU for an XADD", "native", "no rule", "under RETRY"];
    let mut lines = vec![head.map(String::from).to_vec()];
    for (name, cap, acknowledges) in CASES {
        let bound = cap.map_or(Command::default(), |kind| cmd!("MAXLEN", kind, CAP));
        let add = cmd!("XADD", KEY, bound, "*", "body", "x".repeat(100));
        let costs = median_us(&add, acknowledges);
        let cells = costs.map(|us| format!("{us:.2} us {:.2}x", us / costs[0]));
        lines.push([format!("  {name}")].into_iter().chain(cells).collect());
    }
    report.details.push(table(&lines));
    let [native_us, ruled_us] = [false, true].map(trim_us);
    report.details.push(format!(
        "One XTRIM of {TRIMMED} pending entries takes {native_us:.2} us for each natively, and {ruled_us:.2} us under RETRY"
    ));
}

fn trim_us(has_rule: bool) -> f64 {
    let server = Server::start();
    let mut client = server.client();
    call!(client, "XGROUP", "CREATE", KEY, GROUP, 0, "MKSTREAM");
    if has_rule {
        client.run(policy(KEY, DLQ));
    }
    let add = cmd!("XADD", KEY, "*", "body", "x".repeat(100));
    for _ in 0..TRIMMED / ADDS_IN_A_TURN {
        turn(&mut client, &add, false);
    }
    let before = client.cpu();
    assert_eq!(call!(client, "XTRIM", KEY, "MAXLEN", 0), TRIMMED as i64);
    (client.cpu() - before).main_thread.as_secs_f64() * 1e6 / TRIMMED as f64
}

/// Without the module, with it, and under a rule.
fn median_us(add: &Command, acknowledges: bool) -> [f64; 3] {
    let servers = [
        Server::builder().without_module().start(),
        Server::start(),
        Server::start(),
    ];
    let mut clients = servers.each_ref().map(Server::client);
    for client in &mut clients {
        call!(client, "XGROUP", "CREATE", KEY, GROUP, 0, "MKSTREAM");
        for _ in 0..CAP / ADDS_IN_A_TURN {
            turn(client, add, acknowledges);
        }
    }
    clients[2].run(policy(KEY, DLQ));
    wait_until_quiet(&mut clients[2]);
    let turns = [(); TURNS].map(|()| {
        clients
            .each_mut()
            .map(|client| turn(client, add, acknowledges))
    });
    std::array::from_fn(|server| {
        let mut costs = turns.map(|turn| turn[server]);
        costs.sort_by(f64::total_cmp);
        costs[TURNS / 2]
    })
}

fn turn(client: &mut Client, add: &Command, acknowledges: bool) -> f64 {
    let before = client.cpu();
    let ids = client.pipeline((0..ADDS_IN_A_TURN).map(|_| add.clone()));
    let spent = (client.cpu() - before).main_thread;
    call!(
        client,
        "XREADGROUP",
        "GROUP",
        GROUP,
        "reader",
        "COUNT",
        ADDS_IN_A_TURN,
        "STREAMS",
        KEY,
        ">"
    );
    if acknowledges {
        assert_eq!(
            call!(client, "XACK", KEY, GROUP, ids),
            ADDS_IN_A_TURN as i64
        );
    }
    spent.as_secs_f64() * 1e6 / ADDS_IN_A_TURN as f64
}
