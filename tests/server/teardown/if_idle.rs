//! `IFIDLE` and the readers that the server's idle times do not show.

use testkit::{Client, Server, eventually};

use crate::support::callers::blocked_on;
use crate::support::checks::assert_mentions;
use crate::support::queue::{failing, serving, serving_from};

const SCOPES: [&str; 3] = ["", "GROUP g", "GROUP g CONSUMER alice"];

fn ask(client: &mut Client, scope: &str, idle_ms: u64) -> Option<String> {
    client
        .ask(format!("STREAM.SAFEDEL s {scope} IFIDLE {idle_ms} DRYRUN"))
        .error()
        .map(String::from)
}

#[test]
fn a_blocked_reader_is_not_idle() {
    for guard in ["guard protect", "guard off"] {
        let (server, mut client) = serving_from(Server::builder().module_args(guard), &failing(4));
        let reader = blocked_on(&server, "XREADGROUP GROUP g alice BLOCK 0 STREAMS s >");
        for scope in SCOPES {
            eventually("only the blocking read speaks against it", || {
                ask(&mut client, scope, 5)
                    .expect("a refusal")
                    .contains("blocking read")
            });
        }
        drop(reader);
        SCOPES
            .iter()
            .for_each(|scope| eventually("it is idle", || ask(&mut client, scope, 5).is_none()));
    }
}

#[test]
fn nor_is_one_that_polls_and_gets_nothing() {
    let (_server, mut client) = serving(&failing(4));
    assert_eq!(
        SCOPES.map(|scope| ask(&mut client, scope, 60_000)),
        [None, None, None]
    );
    assert!(client.run("XREADGROUP GROUP g alice STREAMS s >").is_nil());
    for scope in SCOPES {
        assert_mentions(
            &ask(&mut client, scope, 60_000).expect("a refusal"),
            &["within IFIDLE"],
        );
    }
    assert_eq!(ask(&mut client, "GROUP g CONSUMER bob", 60_000), None);
    client.run("XAUTOCLAIM s g bob 999999999999 0");
    assert!(ask(&mut client, "GROUP g CONSUMER bob", 60_000).is_some());
}

#[test]
fn after_a_failover_it_says_when_it_will_know() {
    let (server, _) = serving(&failing(4));
    let replica = server.replica();
    let mut client = replica.client();
    client.run("REPLICAOF NO ONE");
    for scope in SCOPES {
        assert_mentions(
            &ask(&mut client, scope, 600_000).expect("a refusal"),
            &["will know in"],
        );
        eventually("it knows", || ask(&mut client, scope, 50).is_none());
    }
}
