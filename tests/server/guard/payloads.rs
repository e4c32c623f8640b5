//! A command is judged by the sum over its keys, with the bytes of the entries.

use super::*;
use crate::support::callers::login;
use crate::support::checks::assert_mentions;

#[test]
fn one_del_of_many_streams_below_the_threshold() {
    let (_server, mut client) = settled(guard("protect"));
    let keys = ["a", "b", "c"];
    keys.iter()
        .for_each(|key| holding(THRESHOLD - 100).restore(&mut client, *key));
    assert_frees_lazily(&mut client, 3, |client| {
        assert_eq!(client.run("DEL a missing b c a"), 3)
    });
    assert_eq!(interventions(&mut client), [1, 0, 0]);
}

#[test]
fn a_stream_with_no_groups_that_is_large_in_payloads_alone() {
    let (_server, mut client) = settled(guard("refuse"));
    let add = || {
        cmd!(
            "XADD",
            "s",
            "*",
            "small",
            1,
            "body",
            vec![b'x'; 100_000],
            "last",
            1
        )
    };
    client.pipeline((0..10).map(|_| add()));
    assert_mentions(&client.fail("DEL s"), &["of payloads", "STREAM.SAFEDEL s"]);
    client.run("DEBUG RELOAD");
    client.await_discovery();
    assert_guard_refused(&client.ask("SET s x"));
    client.run("XTRIM s MAXLEN ~ 2 LIMIT 8");
    assert_eq!(client.run("DEL s"), 1);
}

#[test]
fn a_user_without_the_stand_in_is_not_turned_away_for_a_small_sum() {
    let (server, mut admin) = settled(guard("protect"));
    for key in ["a", "b"] {
        holding(THRESHOLD - 100).restore(&mut admin, key);
    }
    assert_eq!(login(&server, "app", "~* +del").run("DEL a b"), 2);
}
