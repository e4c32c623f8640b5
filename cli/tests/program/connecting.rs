//! Addresses, logins, TLS and Sentinel.

use std::path::Path;
use std::process::Command;

use testkit::{Cluster, Port, Sentinels, Server, call, eventually};

use crate::support::terminal::Terminal;
use crate::support::{PROGRAM, fill, on, program};

#[test]
fn every_way_of_giving_an_address_and_a_password_works() {
    let server = Server::start();
    let mut client = server.client();
    client.run("SELECT 2");
    fill(&mut client, "found", 1);
    client.pipeline([
        "CONFIG SET requirepass p@ss",
        "ACL SETUSER ops on >own ~* +@all",
    ]);
    let (port, socket) = (server.port(), server.socket());
    let socket = socket.display();
    for options in [
        format!("-h localhost -p {port} -a p@ss -c -3 --no-auth-warning"),
        format!("-p {port} --user ops --pass own -n 2"),
        format!("-u redis://:p%40ss@127.0.0.1:{port}/2"),
        format!("-u redis://p%40ss@127.0.0.1:{port}"),
        format!("-u redis://ops:own@127.0.0.1:{port}"),
        format!("-s {socket} -a p@ss"),
        format!("-u unix://{socket}?pass=p%40ss"),
    ] {
        program(&format!("{options} status"))
            .exits(0)
            .says(&["found"]);
    }
    on(&server, "status")
        .env("REDISCLI_AUTH", "p@ss")
        .exits(0)
        .says(&["found"]);
    program(&format!("-u redis://ops:own@127.0.0.1:{port}/0 status"))
        .env("REDISCLI_AUTH", "other")
        .exits(0)
        .says(&["0 groups"]);
    on(&server, "status").exits(2).says(&["needs a password"]);
    on(&server, "status -a wrong")
        .exits(2)
        .says(&["refuses the login"]);

    let mut terminal = Terminal::start(
        &[PROGRAM, "-p", &port.to_string(), "--askpass", "status"],
        [24, 120],
    );
    terminal.shows(&["Password:"]);
    terminal.press("p@ss\n");
    terminal.shows(&["found"]);
}

#[test]
fn a_wrong_login_does_not_fall_back_to_the_default_user() {
    let server = Server::start();
    on(&server, "status --user nobody -a wrong")
        .exits(2)
        .says(&["refuses the login"]);
    on(&server, "status")
        .env("REDISCLI_AUTH", "for-another-server")
        .exits(0);
}

#[test]
fn a_bad_option_is_named_and_no_password_is_repeated() {
    for (options, cause) in [
        ("-u http://user:secret@host", "-u takes"),
        ("-u redis://:secret@host/first", "database"),
        ("-t 0", "seconds"),
        ("--cacert ca.crt", "--tls"),
        ("--tls --cacert missing.crt", "missing.crt"),
        ("--tls --sni other", "--sni"),
    ] {
        let ended = program(&format!("{options} status")).exits(2);
        assert!(!ended.says(&[cause]).err.contains("secret"));
    }
}

#[test]
fn it_says_on_which_node_the_module_is_missing_too_old_or_forbidden() {
    let mut server = Server::builder().without_module().start();
    let node = format!("127.0.0.1:{}", server.port());
    for command in ["jobs", "dlq discard q --all --yes", "schedule list s"] {
        on(&server, command)
            .exits(2)
            .says(&[&node, "module is not loaded"]);
    }

    let (source, library) = (server.dir().join("old.c"), server.dir().join("old.so"));
    std::fs::write(&source, include_str!("support/old_module.c")).expect("the source is written");
    succeed(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .args([&library, &source]),
    );
    server.restart_with(|setup| setup.module_at(library));
    on(&server, "status")
        .exits(2)
        .says(&[&node, "too old: it is 0.1.0"]);

    server.restart_with(testkit::ServerBuilder::with_module);
    server
        .client()
        .run("ACL SETUSER app on nopass ~* +@all -stream.audit");
    on(&server, "status --user app")
        .exits(2)
        .says(&[&node, "forbidden", "stream.audit"]);
    server.kill();
    assert_eq!(
        on(&server, "status --json").exits(2).json()[0]["node"],
        node
    );
}

#[test]
fn a_user_with_the_documented_rights_sees_its_own_keys_in_every_database() {
    let server = Server::start();
    let mut client = server.client();
    client.run("SELECT 9");
    fill(&mut client, "app:s", 1);
    fill(&mut client, "secret", 1);
    client.run("ACL SETUSER app on nopass ~app:* +select +cluster|nodes +xinfo +xrange +exists");
    client
        .run("ACL SETUSER app +stream.audit +stream.overview +stream.doctor +stream.pendingstats");
    if !client.has_acl_checks() {
        on(&server, "status --user app")
            .exits(2)
            .says(&["forbidden"]);
        return;
    }
    let ended = on(&server, "status --user app").exits(0);
    assert!(!ended.says(&["app:s"]).out.contains("secret"));
    on(&server, "doctor app:s -n 9 --user app").exits(0);
    on(&server, "top --json --count 1 -i 100ms --user app").exits(0);
    on(&server, "delete app:s -n 9 --yes --user app")
        .exits(2)
        .says(&["forbidden"]);
}

#[test]
fn sentinel_leads_to_the_primary_also_after_a_failover() {
    let mut old = Server::start();
    let new = old.replica();
    fill(&mut old.client(), "s", 3);
    new.catch_up_with(&old);
    let sentinels = Sentinels::watch(&old, 1000);
    let sentinel = &sentinels.nodes[0];
    let node = |server: &Server| format!("127.0.0.1:{}", server.port());
    assert_eq!(
        on(sentinel, "status --json").exits(0).json()[0]["node"],
        node(&old)
    );
    on(sentinel, "status --master other")
        .exits(2)
        .says(&["only: primary"]);
    on(&new, "purge s g --all --yes")
        .exits(2)
        .says(&["is a replica"]);
    let terminal = Terminal::start(
        &[
            PROGRAM,
            "-p",
            &sentinel.port().to_string(),
            "top",
            "-i",
            "200ms",
        ],
        [24, 100],
    );
    terminal.shows(&["1 group on 1 node"]);

    old.kill();
    terminal.shows(&["UNAVAILABLE", &node(&old)]);
    eventually("they fail over", || sentinels.primary_port() == new.port());
    terminal.shows(&["1 group on 1 node"]);
    new.client().run("ACL SETUSER ops on >data ~* +@all");
    on(sentinel, "status --user ops -a data")
        .exits(0)
        .says(&[&node(&new), "standby"]);
    call!(sentinel.client(), "ACL", "SETUSER", "default", ">watcher");
    on(
        sentinel,
        "purge s g --all --yes --master primary --user ops -a data --sentinel-pass watcher",
    )
    .exits(0);
    assert_eq!(new.client().run("XPENDING s g")[0], 0);
}

#[test]
fn a_clusters_nodes_are_reached_as_it_prefers() {
    let cluster = Cluster::start(Server::builder(), 0);
    let (node, key) = (&cluster.nodes[0], "{b}s");
    if !node.client().is_at_least(7, 0) {
        return;
    }
    fill(&mut node.client(), key, 1);
    node.client()
        .run("CONFIG SET cluster-announce-hostname localhost");
    let entry = &cluster.nodes[1];
    eventually("the name is known", || {
        entry
            .client()
            .run("CLUSTER NODES")
            .text()
            .contains(",localhost")
    });
    for (preferred, host) in [("ip", "127.0.0.1"), ("hostname", "localhost")] {
        call!(
            entry.client(),
            "CONFIG",
            "SET",
            "cluster-preferred-endpoint-type",
            preferred
        );
        assert_eq!(
            on(entry, "status --json").exits(0).json()[0]["node"],
            format!("{host}:{}", node.port())
        );
    }
}

fn succeed(command: &mut Command) {
    let output = command.output().expect("the tool starts");
    assert!(output.status.success(), "{output:?}");
}

/// `<name>.crt` and `<name>.key`.
fn issue(dir: &Path, name: &str, options: &str) {
    let line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
    );
    succeed(
        Command::new("openssl")
            .args(line.split_whitespace())
            .current_dir(dir),
    );
}

#[test]
fn tls_checks_the_authority_and_shows_a_client_certificate() {
    let files = tempfile::tempdir().expect("a directory");
    issue(files.path(), "ca", "");
    issue(files.path(), "stranger", "");
    issue(
        files.path(),
        "own",
        "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    );
    let (dir, port) = (files.path().display(), Port::reserve());
    let server = Server::builder()
        .config(format!("tls-port {}\ntls-cert-file {dir}/own.crt\ntls-key-file {dir}/own.key\ntls-ca-cert-file {dir}/ca.crt", port.number))
        .start();
    fill(&mut server.client(), "found", 1);
    let status = |options: &str| program(&format!("status -t 60 -p {} {options}", port.number));
    let own = format!("--cert {dir}/own.crt --key {dir}/own.key");
    for trust in [
        format!("--tls --cacert {dir}/ca.crt"),
        format!("--tls --cacertdir {dir}"),
        "-u rediss://localhost --insecure".into(),
    ] {
        status(&format!("{trust} {own}")).exits(0).says(&["found"]);
    }
    status(&format!("--tls --cacert {dir}/stranger.crt {own}"))
        .exits(2)
        .says(&["certificate"]);
    status(&format!("--tls {own}"))
        .exits(2)
        .says(&["certificate"]);
    status(&format!("-h localhost --tls --cacert {dir}/ca.crt {own}"))
        .exits(2)
        .says(&["not valid for name"]);
    status(&format!("-h localhost --tls {own}"))
        .env("SSL_CERT_FILE", &format!("{dir}/ca.crt"))
        .exits(2)
        .says(&["not valid for name"]);
    status(&format!("--tls --cacert {dir}/ca.crt"))
        .exits(2)
        .says(&["--cert"]);
    status("").exits(2).says(&["--tls"]);
}

#[test]
fn the_completions_offer_the_commands() {
    for shell in ["zsh", "fish"] {
        let script = program(&format!("completions {shell}"))
            .spawn()
            .wait_with_output()
            .expect("a script");
        assert!(String::from_utf8_lossy(&script.stdout).contains("redrive"));
    }
    let complete = "source <($0 completions bash); COMP_WORDS=(safestream dlq re); COMP_CWORD=2; _safestream safestream re dlq; echo $COMPREPLY";
    let output = Command::new("bash")
        .args(["-c", complete, PROGRAM])
        .output()
        .expect("bash runs");
    assert_eq!(String::from_utf8_lossy(&output.stdout), "redrive\n");
}
