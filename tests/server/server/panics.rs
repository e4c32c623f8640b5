//! A panic at each entry point is caught, logged and counted. Debug builds can inject one.

use testkit::{Client, Reply, Server, call, eventually};

use crate::support::callers::blocked_on;
use crate::support::checks::assert_mentions;
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, id, queue};

const DELETE: &str = "STREAM.SAFEDEL s GROUP g";

/// Runs `provoke` beside a paused job, then checks that the module reported one panic and works on.
fn survives(site: &str, provoke: impl FnOnce(&Server, &mut Client, &Reply)) {
    let mut server = Server::builder().debug_module().start();
    server.expect_faults();
    let mut client = server.client();
    queue(SIZE).restore(&mut client, "s");
    let job = client.start_paused(DELETE);
    call!(client, "STREAM.FAULT", site);
    provoke(&server, &mut client, &job);

    server.wait_for_log(&format!("injected fault in {site}"));
    eventually("the panic is counted", || client.stat("panics") == 1);
    client.outcome(&job);
    client.complete("STREAM.SAFEDEL s");
    assert_eq!(client.run("DBSIZE"), 0);
    assert!(!server.log().contains("BUG REPORT"));
}

#[test]
fn in_a_command_it_is_an_error_reply() {
    survives("command", |_, client, _| {
        assert_mentions(&client.fail("STREAM.SAFEDEL s"), &["ERR ", "log"]);
        assert_eq!(client.run("EXISTS s"), 1);
    });
}

#[test]
fn in_a_job_it_fails_that_job_and_lifts_its_fence() {
    survives("job", |_, client, job| {
        let ended = client.outcome(job);
        assert_eq!(ended["state"], "failed");
        assert_mentions(&ended["error"].text(), &["internal error"]);
        let group = &client.run("XINFO GROUPS s")[0];
        assert_eq!(group["last-delivered-id"].id(), id(SIZE));
    });
}

#[test]
fn in_the_scheduler_it_costs_no_job() {
    for site in ["timer", "lane", "cron"] {
        survives(site, |_, client, job| {
            assert_eq!(client.finish(job)["affected"], SIZE);
        });
    }
}

#[test]
fn in_info_the_other_sections_still_come() {
    survives("info", |_, client, _| {
        assert_eq!(client.info("everything").text("role"), "master");
    });
}

#[test]
fn in_a_keyspace_event_the_command_that_caused_it_succeeds() {
    survives("keyspace", |_, client, _| {
        assert_eq!(client.run("XADD s 99999-0 a 1"), "99999-0");
    });
}

#[test]
fn in_a_disconnect_the_waiter_is_still_forgotten() {
    survives("disconnect", |server, client, _| {
        drop(blocked_on(server, format!("{DELETE} WAIT")));
        eventually("it is forgotten", || client.stat("waiting_clients") == 0);
    });
}

#[test]
fn in_a_query_its_waiter_gets_an_error() {
    survives("query", |_, client, _| {
        let error = client.fail("STREAM.PENDINGSTATS s g EXACT");
        assert_mentions(&error, &["ERR ", "internal error"]);
    });
}

#[test]
fn in_the_guards_filter_the_native_command_runs() {
    survives("filter", |_, client, _| {
        queue(3 * SIZE).restore(client, "large");
        assert_eq!(client.run("XGROUP DESTROY large g"), 1);
        client.run("DEL large");
    });
}
