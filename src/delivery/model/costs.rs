//! Work that must not grow faster than the pending list, counted in commands and on the test's clock.

use super::*;
use crate::lease::PendingIndex;
use rand::seq::SliceRandom;

#[test]
fn last_attempts_hold_no_other_retry_back() {
    let mut server = Server::new(rules(None, Some(3), None), false);
    server.add(20_000);
    let (mut failed_at, mut retried) = (BTreeMap::new(), 0);
    while server.host.streams.borrow()[&b"s"[..]].undelivered() > 0 {
        let (batch, now) = (server.read(b"w", 100), server.host.now_ms());
        for &(id, attempt) in &batch {
            match (id.ms % 20, attempt) {
                (0, _) => {}
                (1, 1) => _ = failed_at.insert(id, now),
                _ => {
                    retried += usize::from(failed_at.remove(&id).is_some());
                    server.acknowledge(id);
                }
            }
        }
        let longest_ms = failed_at.values().map(|at| now - at).max();
        assert!(longest_ms < Some(2 * LEASE_MS), "{longest_ms:?}");
        server.pass(batch.len() as u64 / 10);
    }
    assert!(retried > 800, "{retried}");
}

fn rows_read(server: &Server) -> usize {
    server.host.streams.borrow()[&b"s"[..]].rows_read
}

#[test]
fn scattered_delays_end_on_time_without_a_look_each() {
    const ENTRIES: usize = 10_000;
    let mut server = Server::new(rules(None, None, None), false);
    server.add(ENTRIES);
    let mut ids = Vec::from_iter(
        server
            .read(b"a", ENTRIES as u64)
            .into_iter()
            .map(|(id, _)| id),
    );
    ids.shuffle(&mut SmallRng::seed_from_u64(1));
    let state = server.group_states.find(server.group()).unwrap();
    for (&id, delay_ms) in ids.iter().zip(1000..) {
        let nack = Nack {
            group: server.group(),
            consumer: b"a",
            outcome: Outcome::Failed,
            delay_ms: Some(delay_ms),
            reason: None,
        };
        nack.run(&state, &server.rules, &mut Default::default(), &[id])
            .unwrap();
    }
    server.pass(999);
    let (rows_before, mut delivered) = (rows_read(&server), 0);
    for ended in 1..=2000_usize {
        server.pass(1);
        for (id, _) in server.read(b"b", 100) {
            assert!(ids[..ended].contains(&id), "{id} is early");
            server.acknowledge(id);
            delivered += 1;
        }
        assert!(delivered + SLACK_MS as usize >= ended);
    }
    let rows_each = (rows_read(&server) - rows_before) / delivered;
    assert!(rows_each < PendingIndex::PAGE / 2, "{rows_each}");
}
