//! Work that runs in the program, and is stopped half way.

use std::thread::sleep;
use std::time::Duration;

use testkit::redis_cli::paste;

use super::*;
use crate::support::PROGRAM;
use crate::support::relay::relay;
use crate::support::terminal::Terminal;

/// Answers the screen after a Ctrl-C in the middle.
fn interrupted_deletion(server: &Server) -> String {
    // Its pages shrink to the smallest, so the deletion takes over a minute.
    let port = relay(server, |sent| {
        if sent.contains("XACK") {
            sleep(Duration::from_millis(50));
        }
    });
    let line = format!("{PROGRAM} -t 60 -p {port} delete big --group {INCIDENT_GROUP} --yes");
    let mut terminal = Terminal::start(&Vec::from_iter(line.split(' ')), [40, 200]);
    terminal.shows(&["was at", "=>", " left"]);
    terminal.press("\x03");
    assert_eq!(terminal.exit_code(), 130);
    terminal.shows(&["left to look at", "The same command goes on"])
}

#[test]
fn a_groups_deletion_shows_as_unfinished_and_can_be_undone_or_finished() {
    let server = plain();
    let mut client = server.client();
    fixture::incident(20_000).restore(&mut client, "big");
    let position = client.run("XINFO GROUPS big")[0]["last-delivered-id"].text();
    client.run("XADD big * n new");
    let read = format!("XREADGROUP GROUP {INCIDENT_GROUP} worker-0 STREAMS big >");

    let screen = interrupted_deletion(&server);
    assert!(screen.contains(&format!("was at {position}")), "{screen}");
    assert!((1..20_000).contains(&pending(&mut client, "big", INCIDENT_GROUP)));
    assert!(client.run(read.as_str()).is_nil());
    on(&server, "status")
        .exits(1)
        .says(&["deletion-unfinished"]);
    assert_eq!(
        on(&server, "trim big --yes --json").exits(0).json()["blocked-by"],
        INCIDENT_GROUP
    );
    let undo = |text: &str| {
        Vec::from_iter(
            text.lines()
                .map(str::trim)
                .filter(|line| line.starts_with("XGROUP"))
                .take(2),
        )
        .join("\n")
    };
    assert_eq!(undo(&on(&server, "doctor big").exits(0).out), undo(&screen));
    paste(&server, &undo(&screen));
    assert_eq!(client.run(read.as_str())[0][1].items().len(), 1);
    assert_eq!(client.run("XINFO GROUPS big")[0]["consumers"], 4);

    let screen = interrupted_deletion(&server);
    on(
        &server,
        &format!("delete big --group {INCIDENT_GROUP} --yes"),
    )
    .exits(0)
    .says(&Vec::from_iter(undo(&screen).lines()));
    assert_eq!(client.run("XINFO GROUPS big").items().len(), 0);
}

#[test]
fn a_group_that_gets_its_position_back_meanwhile_is_kept_with_its_new_deliveries() {
    let server = plain();
    let mut client = server.client();
    fill(&mut client, "s", 100);
    let position = client.run("XINFO GROUPS s")[0]["last-delivered-id"].text();
    let (mut other, mut acknowledgements) = (server.client(), 0);
    let port = relay(&server, move |sent| {
        acknowledgements += u32::from(sent.contains("XACK"));
        if sent.contains("XACK") && acknowledgements == 2 {
            other.pipeline([
                cmd!("XGROUP", "SETID", "s", "g", position),
                "XREADGROUP GROUP g new STREAMS s >".into(),
            ]);
        }
    });
    program(&format!("-t 60 -p {port} delete s --group g --yes"))
        .exits(1)
        .says(&["so it is kept"]);
    assert_eq!(client.run("XPENDING s g - + 10 new").items().len(), 1);
}
