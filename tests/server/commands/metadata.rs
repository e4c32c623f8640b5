//! What the server and `HELP` say about the commands.

use testkit::{Command, Reply, Server, call, cmd};

use crate::support::checks::assert_mentions;

/// A call of each command, and its keys.
const CALLS: &[(&str, &[&str])] = &[
    ("STREAM.SAFEDEL k GROUP g CONSUMER c HANDOVER h", &["k"]),
    ("STREAM.PURGE k g ALL", &["k"]),
    ("STREAM.REAP k g IDLE 1", &["k"]),
    ("STREAM.TRIM k WAIT", &["k"]),
    ("STREAM.PENDINGSTATS k g", &["k"]),
    ("STREAM.PENDINGSCAN k g 0", &["k"]),
    ("STREAM.DOCTOR k", &["k"]),
    ("STREAM.DOCTOR", &[]),
    ("STREAM.AUDIT MATCH k", &[]),
    (
        "STREAM.RECLAIM k g DLQ 1 FROM LOG DLQ d MAXDELIVERIES 1 LOG l",
        &["k", "d", "l"],
    ),
    ("STREAM.DLQ ADD k d g reason 1", &["k", "d"]),
    ("STREAM.DLQ SWEEP k d g MAXDELIVERIES 1 IDLE 1", &["k", "d"]),
    ("STREAM.DLQ LIST d", &["d"]),
    ("STREAM.DLQ STATS d", &["d"]),
    ("STREAM.DLQ REDRIVE d k g ALL", &["d", "k"]),
    (
        "STREAM.POLICY SET k DLQ TRIM DLQ d MAXDELIVERIES 1 IDLE 1",
        &["k", "d"],
    ),
    ("STREAM.POLICY GET k g", &["k"]),
    ("STREAM.POLICY PAUSE k g DELIVERY", &["k"]),
    ("STREAM.DLQ DISCARD d ALL", &["d"]),
    ("STREAM.RECEIVE k g c", &["k"]),
    ("STREAM.EXTEND k g c 1", &["k"]),
    ("STREAM.NACK k g c IDS 1 1", &["k"]),
    (
        "STREAM.GUARD.XREADGROUP k STREAMS c COUNT 1 STREAMS k l > 0",
        &["k"],
    ),
    ("STREAM.POLICY DEL k g", &["k"]),
    ("STREAM.POLICY LIST", &[]),
    ("STREAM.METRICS", &[]),
    ("STREAM.OVERVIEW", &[]),
    ("STREAM.JOB INFO id", &[]),
    ("STREAM.HELP", &[]),
];

fn name_of(line: &str) -> &str {
    line.split(' ').next().expect("a name")
}

fn has_flag(info: &Reply, flag: &str) -> bool {
    info[2].items().iter().any(|found| *found == flag)
}

#[test]
fn help_lists_every_registered_command_and_subcommand() {
    let server = Server::start();
    for mut client in [server.client(), server.client().resp3()] {
        let help = client.run("STREAM.HELP").texts().join("\n");
        assert_mentions(&help, &["key [group [EXACT] [IDLE ms] [CONSUMERS n]]"]);
        let commands = client.run("COMMAND");
        let names = commands
            .items()
            .iter()
            .map(|info| info[0].text().to_uppercase());
        let ours: Vec<_> = names.filter(|name| name.starts_with("STREAM.")).collect();
        assert!(
            CALLS
                .iter()
                .all(|(line, _)| ours.iter().any(|name| name == name_of(line)))
        );
        // The guard's stand-ins for native commands are not for people to type.
        for name in ours.iter().filter(|name| !name.contains("GUARD")) {
            assert_mentions(&help, &[name]);
        }
        for (family, verbs) in [
            ("STREAM.JOB", "LIST INFO WAIT PAUSE RESUME CANCEL"),
            ("STREAM.DLQ", "ADD SWEEP LIST STATS REDRIVE DISCARD"),
            ("STREAM.POLICY", "SET GET DEL LIST PAUSE RESUME"),
        ] {
            let help = call!(client, family, "HELP").texts().join("\n");
            for verb in verbs.split(' ') {
                assert_mentions(&help, &[&format!("{family} {verb}")]);
            }
            assert!(!help.contains("SAFEDEL"));
        }
    }
}

#[test]
fn getkeys_finds_the_keys_and_nothing_else() {
    let server = Server::start();
    let mut client = server.client();
    for (line, keys) in CALLS {
        let found = client.ask(cmd!("COMMAND", "GETKEYS", Command::from(line)));
        match found.error() {
            Some(error) => assert!(keys.is_empty(), "{line}: {error}"),
            // From Redis 7.0 the server is not told of a key that follows a keyword.
            None if client.has_acl_checks() && line.contains(" DLQ d ") => {
                assert_eq!(found.texts(), keys[..1], "{line}")
            }
            None => assert_eq!(found.texts(), *keys, "{line}"),
        }
    }
}

#[test]
fn deletions_are_writes_that_run_over_maxmemory_and_have_acl_categories() {
    let server = Server::start();
    let mut client = server.client();
    for name in ["STREAM.SAFEDEL", "STREAM.PURGE", "STREAM.TRIM"] {
        let info = &call!(client, "COMMAND", "INFO", name)[0];
        assert!(
            has_flag(info, "write") && !has_flag(info, "denyoom"),
            "{info:?}"
        );
        assert_eq!([3, 4, 5].map(|place| info[place].int()), [1, 1, 1]);
        if client.has_acl_categories() {
            assert_mentions(&info[6].texts().join(" "), &["@write", "@stream"]);
        }
    }
    assert!(!has_flag(
        &client.run("COMMAND INFO STREAM.JOB")[0],
        "write"
    ));
}

fn tokens(documented: &Reply) -> Vec<String> {
    let arguments = documented.get("arguments").map_or(&[][..], Reply::items);
    let own = documented.get("token").map(Reply::text);
    own.into_iter()
        .chain(arguments.iter().flat_map(tokens))
        .collect()
}

#[test]
fn command_docs_give_every_option_where_the_server_has_them() {
    let server = Server::start();
    let mut client = server.client();
    if !client.is_at_least(7, 0) {
        return assert_mentions(&client.fail("COMMAND DOCS"), &["subcommand"]);
    }
    for (line, _) in CALLS {
        let docs = &call!(client, "COMMAND", "DOCS", name_of(line))[1];
        assert!(!docs["summary"].bytes().is_empty(), "{line}");
        assert_eq!(docs["module"], "safestream");
    }
    for (name, expected) in [
        (
            "STREAM.SAFEDEL",
            "CONSUMER DRYRUN FORCE GROUP HANDOVER IFIDLE LAZYFREE WAIT",
        ),
        (
            "STREAM.PURGE",
            "ALL CONSUMER DRYRUN IDLE LAZYFREE MINDELIVERIES ORPHANS RANGE WAIT",
        ),
        ("STREAM.REAP", "DRYRUN IDLE LAZYFREE WAIT"),
        ("STREAM.TRIM", "DRYRUN MAXAGE MAXLEN WAIT"),
    ] {
        let mut found = tokens(&call!(client, "COMMAND", "DOCS", name)[1]);
        found.sort();
        assert_eq!(found.join(" "), expected);
    }
    let job = &client.run("COMMAND DOCS STREAM.JOB")[1];
    assert_eq!(tokens(&job["subcommands"]["stream.job|wait"]), ["TIMEOUT"]);
}

#[test]
fn info_has_a_section_with_the_crates_version() {
    let server = Server::start();
    let mut client = server.client();
    for section in ["safestream", "everything", "modules"] {
        let version = client
            .info(section)
            .get("safestream_version")
            .map(String::from);
        assert_eq!(
            version.as_deref(),
            Some(env!("CARGO_PKG_VERSION")),
            "{section}"
        );
    }
}
