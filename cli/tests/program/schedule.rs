//! `safestream schedule`.

use serde_json::json;
use testkit::{Server, call, cmd, now_ms};

use crate::support::on;

#[test]
fn messages_are_listed_cancelled_and_named_before_a_deletion() {
    let server = Server::start();
    let (mut client, due_ms) = (server.client(), now_ms() + 3_600_000);
    on(&server, "schedule list s")
        .exits(0)
        .says(&["Nothing is scheduled"]);
    call!(
        client,
        "STREAM.SCHEDULE",
        "s",
        "AT",
        due_ms,
        "NAME",
        "\x1b[2J",
        "FIELDS",
        "a",
        "\x07"
    );
    client.pipeline((1..300).map(|n| {
        cmd!(
            "STREAM.SCHEDULE",
            "s",
            "AT",
            due_ms,
            "NAME",
            n,
            "FIELDS",
            "n",
            n
        )
    }));
    on(&server, "schedule list s")
        .exits(0)
        .says(&["\\x1b[2J", "n=19", "There are more"]);
    let all = on(&server, "schedule list s --count 999 --json")
        .exits(0)
        .json();
    assert_eq!(
        all[299],
        json!({ "name": "299", "due-ms": due_ms, "fields": [["n", "299"]] })
    );

    on(&server, "schedule cancel s 1 2 2")
        .exits(0)
        .says(&["Cancelled 2 messages"]);
    let outcome = on(&server, "schedule cancel s 2 3 --json").exits(1).json();
    assert_eq!(outcome, json!({ "cancelled": 1, "not-waiting": 1 }));
    on(&server, "delete s --dry-run")
        .exits(0)
        .says(&["scheduled messages deleted with it: 297"]);
}
