//! The guard never widens anyone's rights.

use super::*;
use crate::support::callers::{Route, login};
use crate::support::checks::{let_ticks_pass, writes};

/// Each native command, and the same sent straight to the module's stand-in for it.
fn spellings(command: &str) -> [String; 2] {
    [command.into(), format!("STREAM.GUARD.{command}")]
}

#[test]
fn a_user_denied_the_command_or_the_key_stays_denied_in_every_mode() {
    for mode in MODES {
        let (server, mut client) = settled(guard(mode));
        plant(&mut client, "s");
        client.run("SET mine 1");
        let mut denials = vec![
            ("~* +@all -del", "DEL s"),
            ("~* +@all -del", "DEL mine"),
            ("~* +@all -unlink", "UNLINK s"),
            ("~* +@all -@write", "DEL s"),
            ("~* +@all -@keyspace", "DEL s"),
            ("~* +@all -xgroup", DESTROY),
            ("~* +@all -xgroup +xgroup|destroy", DELCONSUMER),
            ("~* +@all -xpending", IDLE_SCAN),
            ("~s +@all", "DEL s mine"),
        ];
        denials.extend(GUARDED.map(|command| ("~mine +@all", command)));
        if client.has_acl_checks() {
            denials.extend([
                ("%R~* +@all", "DEL s"),
                ("%R~* +@all", DESTROY),
                ("%W~* +@all", IDLE_SCAN),
                ("~mine +@all (~s +@all -del)", "DEL s"),
            ]);
        }
        let before = writes(&mut client);
        for (rules, command) in denials {
            let mut user = login(&server, "app", rules);
            for route in Route::ALL {
                for spelling in spellings(command) {
                    // Redis 6.2 cannot tell the filter that it will deny the command.
                    match mode == "refuse" && !client.has_acl_checks() {
                        true => drop(route.fail(&mut user, spelling)),
                        false => route.assert_denied(&mut user, spelling),
                    }
                }
            }
            assert_eq!(writes(&mut client), before, "{mode}: {rules}: {command}");
        }
    }
}

#[test]
fn a_restricted_user_is_protected_where_acls_can_be_checked_and_served_natively_elsewhere() {
    let (server, mut client) = settled(guard("protect"));
    let mut user = login(&server, "app", "~s +@all -flushall");
    for route in Route::ALL {
        plant(&mut client, "s");
        let lazily = client.has_acl_checks().into();
        assert_frees_lazily(&mut user, lazily, |user| {
            assert_eq!(route.run(user, "DEL s"), 1)
        });
    }
    let mut admin = login(&server, "admin", "~* +@all");
    for route in [Route::Direct, Route::Multi] {
        plant(&mut client, "s");
        assert_frees_lazily(&mut admin, 1, |admin| {
            assert_eq!(route.run(admin, "DEL s"), 1)
        });
    }
}

#[test]
fn a_command_that_was_renamed_away_cannot_be_reached_through_the_guard() {
    for (name, commands) in [
        ("DEL", &["DEL s"][..]),
        ("XGROUP", &[DESTROY, DELCONSUMER]),
        ("XPENDING", &[IDLE_SCAN]),
    ] {
        let (_server, mut client) =
            settled(guard("protect").config(format!("rename-command {name} \"\"")));
        plant(&mut client, "s");
        let before = writes(&mut client);
        for spelling in commands.iter().flat_map(|command| spellings(command)) {
            for route in Route::ALL {
                route.fail(&mut client, &spelling);
            }
        }
        assert_eq!(writes(&mut client), before);
    }
}

#[test]
fn del_runs_natively_on_a_server_that_lacks_a_command_the_guard_uses() {
    for name in ["UNLINK", "XGROUP"] {
        let (_server, mut client) =
            settled(guard("protect").config(format!("rename-command {name} \"\"")));
        plant(&mut client, "s");
        client.run("SET text 1");
        assert_eq!(client.run("DEL text s"), 2);
        assert_eq!(client.run("DBSIZE"), 0);
    }
}

#[test]
fn a_client_that_has_not_logged_in_deletes_nothing() {
    let (server, mut client) = settled(guard("protect"));
    plant(&mut client, "s");
    client.run("CONFIG SET requirepass secret");
    for command in GUARDED {
        assert!(server.client().fail(command).starts_with("NOAUTH"));
    }
    assert_eq!(client.pending("s", "g"), PENDING);
}

#[test]
fn a_denied_command_aborts_its_transaction_and_is_in_the_acl_log() {
    let (server, mut client) = settled(guard("protect"));
    plant(&mut client, "s");
    for (name, command) in [
        ("del", "DEL s"),
        ("unlink", "UNLINK s"),
        ("xgroup", DESTROY),
    ] {
        let mut user = login(&server, "app", &format!("~* +@all -{name}"));
        let_ticks_pass(&mut client);
        client.run("ACL LOG RESET");
        let replies = ["MULTI", "SET x 1", command, "EXEC"].map(|line| user.ask(line));
        assert_eq!(client.pending("s", "g"), PENDING);
        assert!(
            replies[3]
                .error()
                .is_some_and(|error| error.starts_with("EXECABORT")),
            "{replies:?}"
        );
        assert_eq!(client.run("EXISTS x"), 0);
        for route in Route::ALL {
            client.run("ACL LOG RESET");
            route.assert_denied(&mut user, command);
            let entry = &client.run("ACL LOG")[0];
            assert!(
                entry["object"].text().starts_with(name),
                "{route:?}: {entry:?}"
            );
            assert_eq!(entry["username"], "app");
        }
    }
}
