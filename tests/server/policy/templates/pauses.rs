//! One pause for the groups of many keys.

use super::*;
use crate::support::callers::{blocked_on, login};

fn is_paused(client: &mut Client, key: &str) -> bool {
    call!(client, "STREAM.POLICY", "GET", key, "g")["paused"] == 1
}

#[test]
fn it_holds_the_matching_groups_and_later_ones_and_leaves_a_groups_own_pause() {
    let (_server, mut client) = start();
    client.pipeline([
        TRIMMING,
        "STREAM.TEMPLATE SET logs t:eu:log * TRIM MAXLEN 0 UNGROUPED",
        "XGROUP CREATE t:eu:own g 0 MKSTREAM",
        "STREAM.POLICY PAUSE t:eu:own g",
        "STREAM.TEMPLATE PAUSE t:eu:*",
        "XADD t:eu:log * n 1",
    ]);
    finish_three(&mut client, "t:eu:later");
    assert_is_trimmed(&mut client, "t:us");
    let_ticks_pass(&mut client);
    assert_eq!(
        client.pipeline(["XLEN t:eu:later", "XLEN t:eu:log"]),
        [3, 1]
    );
    assert_eq!(
        client.run("STREAM.POLICY GET t:eu:later g")["paused-by"],
        "t:eu:*"
    );
    assert_mentions(
        &client.fail("STREAM.POLICY RESUME t:eu:later g"),
        &["t:eu:*", "STREAM.TEMPLATE RESUME"],
    );
    assert_eq!(
        client.run("STREAM.TEMPLATE PAUSES")[0]["key-pattern"],
        "t:eu:*"
    );

    assert_eq!(client.run("STREAM.TEMPLATE RESUME t:eu:l*"), 0);
    assert_eq!(client.run("STREAM.TEMPLATE RESUME t:*"), 1);
    await_length(&mut client, "t:eu:later", 0);
    await_length(&mut client, "t:eu:log", 0);
    assert!(is_paused(&mut client, "t:eu:own"));
}

#[test]
fn with_delivery_the_first_read_of_a_new_group_waits_until_it_ends() {
    let (server, mut client) = start();
    client.run(TRIMMING);
    if !client.is_at_least(7, 0) {
        return assert_mentions(
            &client.fail("STREAM.TEMPLATE PAUSE t:* DELIVERY"),
            &["Redis 7.0"],
        );
    }
    client.pipeline([
        "STREAM.TEMPLATE PAUSE t:* DELIVERY",
        "XGROUP CREATE t:new g 0 MKSTREAM",
        "XADD t:new 1 n 1",
    ]);
    let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP g a BLOCK 0 STREAMS t:new >");
    assert_eq!(client.pending("t:new", "g"), 0);
    client.run("STREAM.TEMPLATE RESUME t:*");
    assert_eq!(reader.read()[0][1][0][0], "1-0");
}

#[test]
fn a_message_that_is_given_back_meanwhile_does_not_make_the_pause_the_groups_own() {
    let (_server, mut client) = start();
    if !client.is_at_least(7, 0) {
        return assert!(
            client
                .ask("STREAM.TEMPLATE SET t t:* * RETRY 9")
                .error()
                .is_some()
        );
    }
    client.pipeline([
        "STREAM.TEMPLATE SET t t:* * RETRY 600000",
        "XGROUP CREATE t:1 g 0 MKSTREAM",
        "XADD t:1 1 n 1",
        "XREADGROUP GROUP g a STREAMS t:1 >",
        "STREAM.TEMPLATE PAUSE *",
        "STREAM.NACK t:1 g a DELAY 1 REASON later IDS 1 1-0",
    ]);
    assert!(
        client
            .run("XREADGROUP GROUP g a BLOCK 50 STREAMS t:1 >")
            .is_nil()
    );
    client.run("STREAM.TEMPLATE RESUME *");
    assert_eq!(
        client.run("XREADGROUP GROUP g a BLOCK 0 STREAMS t:1 >")[0][1][0][0],
        "1-0"
    );
}

#[test]
fn it_outlasts_a_failover_also_over_configured_templates_and_leaves_no_key() {
    let server = Server::builder()
        .module_args("template tenants t:* * TRIM")
        .start();
    let (replica, mut client) = (
        server.replica_from(Server::builder().module_args("template tenants t:* * TRIM")),
        server.client(),
    );
    client.pipeline([
        "STREAM.TEMPLATE PAUSE t:*",
        "XGROUP CREATE t:1 g 0 MKSTREAM",
    ]);
    replica.catch_up_with(&server);
    let mut client = replica.client();
    client.run("REPLICAOF NO ONE");
    assert!(is_paused(&mut client, "t:1"));
    client.run("STREAM.TEMPLATE RESUME t:*");
    assert!(!is_paused(&mut client, "t:1"));
    assert_eq!(client.state_keys(""), [""; 0]);
}

#[test]
fn a_bad_pattern_a_missing_right_and_one_too_many_are_refused() {
    let (server, mut client) = start();
    assert_mentions(&client.fail("STREAM.TEMPLATE PAUSE t:[a"), &["ends within"]);
    let mut user = login(&server, "tenant", "~t:* +@all");
    assert_mentions(&user.fail("STREAM.TEMPLATE PAUSE *"), &["NOPERM"]);
    assert_mentions(&user.fail("STREAM.TEMPLATE RESUME *"), &["NOPERM"]);
    client.pipeline((0..128).map(|n| format!("STREAM.TEMPLATE PAUSE p{n}")));
    assert_mentions(
        &client.fail("STREAM.TEMPLATE PAUSE more"),
        &["128", "limit"],
    );
    assert_eq!(client.run("STREAM.TEMPLATE RESUME p*"), 128);
}
