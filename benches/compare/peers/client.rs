//! Loops in a compiled client, pipelined. An interpreted client would take several times as long.

use std::collections::HashMap;

use testkit::{Client, Command, Id, Reply, call, cmd, now_ms};

use super::{PAGE, PAYLOAD_PAGE};
use crate::data::{DLQ, GROUP, IDLE_MS, KEY, MAX_DELIVERIES};
use crate::operations::recover::{CLAIM_COUNT, RESCUER};

/// Names and values that come before the payload in a dead-letter record.
const RECORD_HEADER: usize = 16;

pub fn drain(client: &mut Client) {
    each_page(client, pending_rows(PAGE), |client, rows| {
        call!(client, "XACK", KEY, GROUP, ids(rows));
    });
}

pub fn claim(client: &mut Client) {
    let idle_rows = |start: &str| {
        cmd!(
            "XPENDING",
            KEY,
            GROUP,
            "IDLE",
            IDLE_MS,
            start,
            "+",
            CLAIM_COUNT
        )
    };
    each_page(client, idle_rows, |client, rows| {
        call!(client, "XCLAIM", KEY, GROUP, RESCUER, IDLE_MS, ids(rows));
    });
}

pub fn sweep(client: &mut Client) {
    each_page(client, pending_rows(PAYLOAD_PAGE), |client, rows| {
        let entries = call!(client, "XRANGE", KEY, rows[0][0], rows[rows.len() - 1][0]);
        let payloads: HashMap<Id, &Reply> = entries
            .items()
            .iter()
            .map(|entry| (entry[0].id(), &entry[1]))
            .collect();
        let now = now_ms() as i64;
        let dead = rows
            .iter()
            .filter(|row| row[2].int() >= IDLE_MS as i64 && row[3].int() >= MAX_DELIVERIES as i64);
        let moves = dead.filter_map(|row| {
            let add = cmd!(
                "XADD",
                DLQ,
                "*",
                "dlq:source",
                KEY,
                "dlq:source_id",
                row[0],
                "dlq:group",
                GROUP
            )
            .arg(cmd!("dlq:consumer", row[1], "dlq:retry_count", row[3]))
            .arg(cmd!("dlq:last_delivered_ms", now - row[2].int()))
            .arg(["dlq:reason", "max-deliveries", "dlq:payload", "intact"])
            .arg(payloads.get(&row[0].id())?);
            Some((add, &row[0]))
        });
        add_then_remove(client, moves, cmd!("XACK", KEY, GROUP));
    });
}

pub fn redrive(client: &mut Client) {
    let records = |start: &str| cmd!("XRANGE", DLQ, start, "+", "COUNT", PAYLOAD_PAGE);
    each_page(client, records, |client, records| {
        let ours = records
            .iter()
            .filter(|record| record[1][1] == KEY && record[1][5] == GROUP);
        let moves = ours.map(|record| {
            (
                cmd!("XADD", KEY, "*", record[1].items()[RECORD_HEADER..]),
                &record[0],
            )
        });
        add_then_remove(client, moves, cmd!("XDEL", DLQ));
    });
}

/// Reads the groups of every stream, and answers how many streams there were.
pub fn audit(client: &mut Client) -> u64 {
    let (mut cursor, mut streams) = (String::from("0"), 0);
    loop {
        let page = call!(client, "SCAN", cursor, "COUNT", PAGE, "TYPE", "stream");
        let keys = page[1].items().iter();
        streams += client
            .pipeline(keys.map(|key| cmd!("XINFO", "GROUPS", key)))
            .len() as u64;
        cursor = page[0].text();
        if cursor == "0" {
            return streams;
        }
    }
}

fn pending_rows(count: u64) -> impl Fn(&str) -> Command {
    move |start| cmd!("XPENDING", KEY, GROUP, start, "+", count)
}

/// Pages through rows that each begin with an ID.
fn each_page(
    client: &mut Client,
    page_from: impl Fn(&str) -> Command,
    mut act: impl FnMut(&mut Client, &[Reply]),
) {
    let mut start = String::from("-");
    loop {
        let page = client.run(page_from(&start));
        let Some(last) = page.items().last() else {
            return;
        };
        act(client, page.items());
        start = format!("({}", last[0].id());
    }
}

fn ids(rows: &[Reply]) -> Vec<&Reply> {
    rows.iter().map(|row| &row[0]).collect()
}

/// Two round trips, because an entry may be removed only once its copy is known to exist.
fn add_then_remove<'a>(
    client: &mut Client,
    moves: impl Iterator<Item = (Command, &'a Reply)>,
    remove: Command,
) {
    let (adds, ids): (Vec<Command>, Vec<&Reply>) = moves.unzip();
    if !adds.is_empty() {
        client.pipeline(adds);
        client.run(remove.arg(ids));
    }
}
