//! Only a message that had a chance of its own is given up on.

use super::*;
use crate::support::callers::{Route, blocked_on};
use crate::support::checks::let_ticks_pass;

const POISON: i64 = 1;

fn read_new(worker: &mut Client, name: &str) -> Vec<i64> {
    delivered(&worker.run(format!("XREADGROUP GROUP g {name} BLOCK 20 STREAMS s >")))
}

fn acknowledge(client: &mut Client, entries: &[i64]) {
    client.pipeline(entries.iter().map(|&n| cmd!("XACK", "s", "g", n)));
}

/// Closes the connection, and waits until the server has noticed.
fn die(admin: &mut Client, mut worker: Client) {
    let id = worker.run("CLIENT ID");
    call!(admin, "CLIENT", "KILL", "ID", id);
}

/// The entries that some worker holds run out of time.
fn let_leases_end(client: &mut Client) {
    let rows = client.run("XPENDING s g - + 1000");
    let held = rows.items().iter().filter(|row| row[1] != PARKING);
    client.pipeline(held.map(|row| {
        cmd!(
            "XCLAIM", "s", "g", row[1], 0, row[0], "IDLE", HOUR_MS, "JUSTID"
        )
    }));
}

/// Workers come one after another. Each takes what `take` gives it, and dies if the poison is among that.
fn run_lives(
    server: &Server,
    client: &mut Client,
    mut take: impl FnMut(&mut Client, usize) -> Vec<i64>,
    waits: bool,
) -> usize {
    let (mut lives, mut deaths) = (0.., 0);
    eventually("nothing is pending", || {
        let mut worker = server.client();
        let held = take(&mut worker, lives.next().expect("a number"));
        match held.contains(&POISON) {
            true => deaths += 1,
            false => acknowledge(&mut worker, &held),
        }
        die(client, worker);
        if waits {
            let_leases_end(client);
        }
        client.pending("s", "g") == 0
    });
    deaths
}

fn take_all(worker: &mut Client, name: &str) -> Vec<i64> {
    let batches = std::iter::repeat_with(|| read_new(worker, name));
    batches
        .take_while(|batch| !batch.is_empty())
        .flatten()
        .collect()
}

#[test]
fn a_poison_message_takes_no_neighbours_from_a_concurrent_worker() {
    for (limit, is_name_stable) in [(1, false), (3, false), (3, true)] {
        let (server, mut client) =
            or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES {limit}"), 9));
        let take = |worker: &mut Client, life| {
            take_all(
                worker,
                &format!("w{}", if is_name_stable { 0 } else { life }),
            )
        };
        assert_eq!(run_lives(&server, &mut client, take, true), limit + 1);
        assert_eq!(
            await_letters(&mut client, 1),
            [letter(1, limit as i64, "max-deliveries")]
        );
    }
}

#[test]
fn nor_from_a_crash_loop_that_reads_its_entries_again() {
    let (server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 3"), 9));
    let take =
        |worker: &mut Client, _| match delivered(&worker.run("XREADGROUP GROUP g w STREAMS s 0")) {
            again if again.is_empty() => take_all(worker, "w"),
            again => again,
        };
    assert_eq!(run_lives(&server, &mut client, take, false), 4);
    assert_eq!(
        await_letters(&mut client, 1),
        [letter(1, 3, "max-deliveries")]
    );
    assert_eq!(client.run("XRANGE dlq - +")[0][1]["dlq:consumer"], "w");
}

#[test]
fn nor_if_that_loop_keeps_its_connection() {
    let (server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 3"), 9));
    let mut pool = server.client();
    eventually("nothing is pending", || {
        let again = delivered(&pool.run("XREADGROUP GROUP g w STREAMS s 0"));
        let held = if again.is_empty() {
            take_all(&mut pool, "w")
        } else {
            again
        };
        if !held.contains(&POISON) {
            acknowledge(&mut pool, &held);
        } else if holder(&mut client, POISON).1 > 3 {
            let_leases_end(&mut client);
            await_letters(&mut client, 1);
        }
        client.pending("s", "g") == 0
    });
    assert_eq!(
        await_letters(&mut client, 1),
        [letter(1, 4, "max-deliveries")]
    );
}

#[test]
fn nor_if_it_then_stays_down_for_longer_than_the_lease() {
    let (_server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 2"), 9));
    read(&mut client, "w", 9);
    client.run("XREADGROUP GROUP g w STREAMS s 0");
    let_leases_end(&mut client);
    await_parked(&mut client, 9);
    assert_eq!(client.run("XLEN dlq"), 0);
}

#[test]
fn a_message_that_kills_a_worker_by_itself_gets_no_extra_attempt() {
    let (server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 3"), 1));
    assert_eq!(
        run_lives(
            &server,
            &mut client,
            |worker, _| read_new(worker, "w"),
            true
        ),
        3
    );
}

/// Entries 1 to `suspects` were in the hands of a worker that died, on their only attempt.
fn with_suspects(suspects: i64) -> Option<(Server, Client)> {
    let (server, mut client) = ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 1"), suspects)?;
    let mut worker = server.client();
    take_all(&mut worker, "dead");
    die(&mut client, worker);
    Some((server, client))
}

fn await_parked(client: &mut Client, count: usize) {
    eventually("they have their attempt back", || {
        call!(client, "XPENDING", "s", "g", "-", "+", 1000, PARKING)
            .items()
            .len()
            == count
    });
}

#[test]
fn one_busy_worker_frees_its_hands_for_a_suspect_and_the_others_go_on() {
    let (server, mut client) = or_refused!(with_suspects(2));
    add(&mut client, 3..=4);
    assert_eq!(
        [read(&mut client, "a", 1), read(&mut client, "b", 1)],
        [[3], [4]]
    );
    expire(&mut client, &[1, 2]);
    await_parked(&mut client, 2);
    let (mut first, _) = blocked_on(&server, "XREADGROUP GROUP g a BLOCK 0 STREAMS s >");
    let (mut second, _) = blocked_on(&server, "XREADGROUP GROUP g b BLOCK 0 STREAMS s >");
    add(&mut client, 5..=6);
    assert_eq!(delivered(&second.read()), [5]);
    for (done, next) in [(3, 1), (1, 2), (2, 6)] {
        acknowledge(&mut client, &[done]);
        assert_eq!(delivered(&first.read()), [next]);
        first.send("XREADGROUP GROUP g a BLOCK 0 STREAMS s >");
        let_ticks_pass(&mut client);
    }
    assert_eq!(client.run("XLEN dlq"), 0);
}

#[test]
fn suspects_that_fail_on_a_live_worker_do_not_cost_a_lease_each() {
    let (_server, mut client) = or_refused!(with_suspects(50));
    let_leases_end(&mut client);
    await_parked(&mut client, 50);
    assert_eq!(take_all(&mut client, "w"), [1]);
    expire(&mut client, &[1]);
    await_letters(&mut client, 1);
    assert_eq!(take_all(&mut client, "w").len(), 49);
    let_leases_end(&mut client);
    await_letters(&mut client, 50);
}

#[test]
fn nor_on_a_worker_that_connects_for_each_read() {
    let (server, mut client) = or_refused!(with_suspects(20));
    let_leases_end(&mut client);
    await_parked(&mut client, 20);
    add(&mut client, [21]);
    for n in 1..=21 {
        let mut worker = server.client();
        assert_eq!(read_new(&mut worker, "w"), [n]);
        die(&mut client, worker);
    }
    let_leases_end(&mut client);
    await_letters(&mut client, 21);
}

#[test]
fn ten_thousand_messages_that_fail_on_a_live_worker_all_reach_the_queue() {
    let (_server, mut client) = or_refused!(ruled(
        "RETRY 200 DLQ dlq MAXDELIVERIES 2 RATE 20000",
        10_000
    ));
    let mut deliveries = 0;
    eventually("all are dead-lettered", || {
        let replies = client.pipeline((0..500).map(|_| "XREADGROUP GROUP g w STREAMS s >"));
        deliveries += replies
            .iter()
            .map(|reply| delivered(reply).len())
            .sum::<usize>();
        client.run("XLEN dlq") == 10_000
    });
    assert_eq!(deliveries, 20_000);
}

#[test]
fn an_owners_plain_claim_renews_the_lease_and_uses_no_attempt() {
    let (_server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 3"), 2));
    assert_eq!(
        [read(&mut client, "a", 1), read(&mut client, "b", 1)],
        [[1], [2]]
    );
    for route in Route::ALL.into_iter().cycle().take(6) {
        set_idle(&mut client, &[1], HOUR_MS - 60_000);
        assert_eq!(numbers(&route.run(&mut client, "XCLAIM s g a 0 1 99")), [1]);
        assert!(client.run("XPENDING s g 1 1 1")[0][2].int() < 60_000);
    }
    assert_eq!(holder(&mut client, 1), ("a".into(), 1));
    assert!(
        client.run("STREAM.PENDINGSTATS s g")["findings"]
            .items()
            .is_empty()
    );

    client.run("XCLAIM s g a 0 1 2");
    assert_eq!([1, 2].map(|n| holder(&mut client, n).1), [1, 2]);
    expire(&mut client, &[1]);
    call!(client, "XCLAIM", "s", "g", "a", HOUR_MS, 1);
    assert_eq!(
        holder(&mut client, 1).1,
        2,
        "a claim after the whole lease is a retry"
    );
}

#[test]
fn a_reread_in_a_pause_uses_no_attempt() {
    let (_server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 2"), 3));
    read(&mut client, "a", 3);
    client.pipeline(["STREAM.POLICY PAUSE s g", "XDEL s 2"]);
    for route in Route::ALL {
        assert_eq!(
            delivered(&route.run(&mut client, "XREADGROUP GROUP g a STREAMS s 0")),
            [1, 2, 3]
        );
    }
    let_ticks_pass(&mut client);
    assert_eq!([1, 2, 3].map(|n| holder(&mut client, n).1), [1, 1, 1]);
}

#[test]
fn nor_does_a_claim() {
    let (_server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 2"), 3));
    read(&mut client, "a", 3);
    client.run("STREAM.POLICY PAUSE s g");
    client.run("MULTI");
    assert!(client.fail("XAUTOCLAIM s g c 0").contains("wrong number"));
    client.run("DISCARD");
    let mut claims = vec![
        "XCLAIM s g b 0 1 2 3 1",
        "XAUTOCLAIM s g c 0 0",
        "XAUTOCLAIM s g d 0 0 JUSTID",
    ];
    claims.extend(
        client
            .is_at_least(8, 4)
            .then_some("XREADGROUP GROUP g e NOACK CLAIM 0 STREAMS s >"),
    );
    for route in Route::ALL {
        for (claim, owner) in claims.iter().zip(["b", "c", "d", "e"]) {
            route.run(&mut client, *claim);
            assert_eq!(
                [1, 2, 3].map(|n| holder(&mut client, n)),
                [(); 3].map(|()| (owner.into(), 1))
            );
        }
    }
}
