//! Finding records by pattern and time, and discarding them.

use testkit::{Client, Server, call, cmd};

use crate::support::checks::{assert_refused, everything};
use crate::support::jobs::{JobControl, slow};
use crate::support::letters::{buried_numbers, bury_all, contents};
use crate::support::paging::pages;
use crate::support::queue::{failing, serving, serving_from};

const REASONS: [&str; 3] = ["Timeout: 5 s", "Timeout: 9 s", "Invalid\nat line 3: x"];

/// Entries 1 to 9 with the reasons in turn, and the IDs of their records.
fn buried() -> (Server, Client, Vec<String>) {
    let (server, mut client) = serving(&failing(9));
    let add = |n: usize| {
        cmd!(
            "STREAM.DLQ",
            "ADD",
            "s",
            "dlq",
            "g",
            REASONS[(n - 1) % 3],
            n
        )
    };
    let ids = client
        .pipeline((1..=9).map(add))
        .iter()
        .map(|reply| reply[0].text())
        .collect();
    (server, client, ids)
}

#[test]
fn list_takes_a_pattern_a_range_and_a_direction_page_by_page() {
    let (_server, mut client, ids) = buried();
    assert!(
        client
            .fail("STREAM.DLQ LIST dlq RANGE + - REV")
            .contains("start first")
    );
    let range = format!("RANGE {} ({}", ids[1], ids[7]);
    for (options, expected) in [
        ("LIKE Timeout*".into(), vec![1, 2, 4, 5, 7, 8]),
        ("LIKE *[9]* REV".into(), vec![8, 5, 2]),
        (range.clone(), vec![2, 3, 4, 5, 6, 7]),
        (format!("{range} REV LIKE T*"), vec![7, 5, 4, 2]),
        ("RANGE + -".into(), vec![]),
    ] {
        let pages = pages(|cursor| {
            client.run(format!(
                "STREAM.DLQ LIST dlq COUNT 2 CURSOR {cursor} {options}"
            ))
        });
        let records = pages.iter().flat_map(|page| page[1].items());
        assert!(
            records
                .map(|record| record[1]["dlq:source_id"].id().ms)
                .eq(expected),
            "{options}"
        );
    }
}

#[test]
fn stats_count_by_the_start_of_the_reason() {
    let (_server, mut client, _) = buried();
    assert_eq!(
        format!("{:?}", client.run("STREAM.DLQ STATS dlq")["by-category"]),
        r#"["Timeout", 6, "Invalid", 3]"#
    );
}

#[test]
fn a_long_reason_is_cut_between_characters_and_can_still_be_named() {
    let (_server, mut client) = serving(&failing(1));
    let reason = "é".repeat(3000);
    call!(client, "STREAM.DLQ", "ADD", "s", "dlq", "g", reason, 1);
    let kept = String::from_utf8(
        contents(&mut client, "dlq")[0]["dlq:reason"]
            .bytes()
            .to_vec(),
    );
    assert_eq!(kept, Ok(format!("{}...[cut]", "é".repeat(2044))));
    assert_eq!(
        client.complete(cmd!("STREAM.DLQ", "DISCARD", "dlq", "REASON", reason))["affected"],
        1
    );
}

#[test]
fn discard_and_redrive_take_the_same_records() {
    for verb in ["DISCARD dlq", "REDRIVE dlq s g FORCE"] {
        let (_server, mut client, ids) = buried();
        for (which, left) in [
            (
                format!("LIKE Inv* RANGE {} +", ids[3]),
                vec![1, 2, 3, 4, 5, 7, 8],
            ),
            (
                format!("IDS 3 {} {} {} RANGE - {}", ids[0], ids[4], ids[7], ids[6]),
                vec![2, 3, 4, 7, 8],
            ),
            (format!("ALL RANGE - {}", ids[2]), vec![4, 7, 8]),
            ("ALL".into(), vec![]),
        ] {
            let before = everything(&mut client);
            let counted =
                client.complete(format!("STREAM.DLQ {verb} {which} DRYRUN"))["affected"].clone();
            assert!(everything(&mut client) == before);
            assert_eq!(
                client.complete(format!("STREAM.DLQ {verb} {which}"))["affected"],
                counted
            );
            assert_eq!(buried_numbers(&mut client), left, "{verb} {which}");
        }
    }
}

#[test]
fn discard_leaves_other_entries_and_no_orphans_and_says_what_it_skipped() {
    let (_server, mut client, ids) = buried();
    let foreign = client.run("XADD dlq * some thing");
    client.pipeline([
        "XGROUP CREATE dlq on-call 0",
        "XREADGROUP GROUP on-call pager STREAMS dlq >",
    ]);
    let job = client.complete(cmd!(
        "STREAM.DLQ",
        "DISCARD",
        "dlq",
        "IDS",
        3,
        ids[0],
        foreign,
        "1-1"
    ));
    assert_eq!(
        format!("{:?}", job["skipped-because"]),
        r#"["missing", 1, "not-a-record", 1]"#
    );
    let job = client.complete("STREAM.DLQ DISCARD dlq ALL");
    assert!(
        job["kind"] == "discard" && job["affected"] == 8 && job["skipped"] == 1,
        "{job:?}"
    );
    assert_eq!(
        [
            client.run("XLEN dlq").int(),
            client.pending("dlq", "on-call")
        ],
        [1, 1]
    );

    client.run("SET text x");
    assert_refused(
        &mut client,
        &format!(
            "DLQ DISCARD dlq | ERR | ALL
            DLQ DISCARD dlq ALL LIKE x | ERR | cannot be combined
            DLQ DISCARD dlq ALL RANGE x + | ERR | RANGE
            DLQ DISCARD text ALL | WRONGTYPE | text
            DLQ LIST dlq LIKE {} | ERR | 256 bytes",
            "*".repeat(257)
        ),
    );
}

#[test]
fn a_discard_and_a_redrive_with_new_options_carry_on_after_a_restart() {
    for (verb, version) in [("DISCARD dlq", "1"), ("REDRIVE dlq s g ONLY FORCE", "2")] {
        let (_quick, mut source) = serving(&failing(3000));
        source.run("XADD dlq 1 some thing");
        bury_all(&mut source);
        // A server that loaded the data might have missed a cap, and the redrive would wait for readers.
        let mut server = slow().start();
        let mut client = server.client();
        for key in ["s", "dlq"] {
            call!(client, "RESTORE", key, 0, call!(source, "DUMP", key));
        }
        let job = client.start_paused(format!("STREAM.DLQ {verb} LIKE max-* RANGE - +"));
        let key = client.state_keys("job").remove(0);
        assert_eq!(call!(client, "HGET", key, "version"), version);
        client.run("SAVE");
        server.restart_with(|_| Server::builder());
        let ended = server.client().finish(&job);
        assert!(
            ended["affected"] == 3000 && ended["skipped-because"]["not-a-record"] == 1,
            "{ended:?}"
        );
    }
    let (_server, mut client) = serving_from(Server::builder(), &failing(1));
    assert_eq!(
        client.complete("STREAM.DLQ DISCARD nothing ALL")["total"],
        0
    );
}
