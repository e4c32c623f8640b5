//! Commands that look across keys.

use testkit::{Reply, eventually};

use super::*;
use crate::support::callers::{Route, login};

pub const LISTINGS: [&str; 7] = [
    "stream.job list",
    "stream.policy list",
    "stream.audit",
    "stream.audit cursor 0",
    "stream.doctor",
    "stream.metrics",
    "stream.overview",
];

fn shown(route: Route, client: &mut Client, command: &str) -> String {
    let reply = route.run(client, command);
    // The debug form of a long string is cut short.
    match &reply {
        Reply::Bytes(_) => reply.text(),
        _ => format!("{reply:?}"),
    }
}

/// Two streams with a job and a policy each. A third's job and policy use a secret queue.
fn populated() -> (Server, Client) {
    let (server, mut admin) = start();
    for (key, dlq) in [
        ("app:s", "app:dlq"),
        ("secret:s", "secret:dlq"),
        ("app:t", "secret:dlq"),
    ] {
        let sweep = lasting_sweep(&mut admin, key, dlq);
        admin.start_paused(sweep);
        admin.run(format!(
            "STREAM.POLICY SET {key} g DLQ {dlq} MAXDELIVERIES 99 IDLE 1"
        ));
    }
    eventually("the monitor has seen them", || admin.stat("streams") == 3);
    for listing in LISTINGS {
        for route in Route::ALL {
            let text = shown(route, &mut admin, listing);
            assert!(
                text.contains("app:s") && text.contains("secret:s"),
                "{listing}: {text}"
            );
        }
    }
    (server, admin)
}

#[test]
fn a_listing_shows_only_readable_keys_or_is_for_unrestricted_users() {
    let (server, mut admin) = populated();
    let has_checks = admin.has_acl_checks();
    let mut users = vec![
        ("~app:* +@all", true),
        ("+@all", false),
        ("~app:* +@all -@write", true),
    ];
    if has_checks {
        users.extend([("%R~app:* %W~secret:* +@all", true), ("%W~* +@all", false)]);
    }
    for (rules, sees_app) in users {
        let mut user = login(&server, "app", rules);
        for (listing, route) in LISTINGS
            .iter()
            .flat_map(|listing| Route::ALL.map(|route| (listing, route)))
        {
            if !has_checks {
                route.assert_denied(&mut user, listing);
                continue;
            }
            let text = shown(route, &mut user, listing);
            assert!(
                !text.contains("secret"),
                "{rules}: {route:?} {listing}: {text}"
            );
            assert_eq!(
                text.contains("app:s"),
                sees_app,
                "{rules}: {route:?} {listing}: {text}"
            );
        }
    }
}

#[test]
fn info_and_a_streams_own_reports_name_no_other_key() {
    let (server, _) = populated();
    let mut user = login(&server, "app", "~app:* +@all");
    for command in [
        "INFO everything",
        "STREAM.DOCTOR app:t",
        "STREAM.PENDINGSTATS app:t",
    ] {
        assert!(
            !shown(Route::Direct, &mut user, command).contains("secret"),
            "{command}"
        );
    }
}

#[test]
fn a_scraper_needs_only_the_metrics_command_and_readable_keys() {
    let (server, mut admin) = populated();
    let rules = if admin.has_acl_checks() {
        "%R~* +eval +stream.metrics"
    } else {
        "~* +@all"
    };
    let mut scraper = login(&server, "exporter", rules);
    assert!(shown(Route::Script, &mut scraper, "stream.metrics").contains("secret:s"));
}
