//! A start after a crash that tore the AOF's last write.

use std::fs::{self, File};

use testkit::Server;

use crate::support::checks::let_ticks_pass;
use crate::support::jobs::JobControl;
use crate::support::persistence::Files;

const NOTICED: &str = "last write was torn";
const MENDED: &str = "the torn AOF has been rewritten";

/// Restarts after a crash that kept only the first command of a transaction, and a part of the second.
fn after_a_tear(config: &str) -> Server {
    let setup = Files::AofWithPreamble.on(Server::builder());
    let mut server = setup.config(config).start();
    let mut client = server.client();
    client.run("XADD s * sent before");
    client.atomically(["XADD half * f v", "XADD half * f torn-here"]);
    server.kill();

    let paths = |folder| fs::read_dir(folder).into_iter().flatten();
    let files = paths(server.dir().to_owned())
        .flat_map(|top| {
            let top = top.expect("a file").path();
            let inside = paths(top.clone()).map(|file| file.expect("a file").path());
            inside.chain([top])
        })
        .filter(|path| path.extension().is_some_and(|ending| ending == "aof"));
    let (path, length) = files
        .filter_map(|path| {
            let bytes = fs::read(&path).expect("the AOF is readable");
            let at = bytes.windows(9).position(|part| part == b"torn-here")?;
            Some((path, at as u64))
        })
        .next()
        .expect("the transaction is in the AOF");
    let file = File::options().write(true).open(path);
    (file.and_then(|file| file.set_len(length))).expect("the AOF is cut");

    server.restart();
    server
}

#[test]
fn later_messages_survive_the_next_restart_and_the_half_transaction_never_runs() {
    for config in ["", "appendfilename mine.aof", "rename-command CONFIG \"\""] {
        for has_later_transaction in [false, true] {
            let mut server = after_a_tear(config);
            let mut client = server.client();
            client.run("XADD s * sent after");
            if has_later_transaction {
                client.atomically(["SET a 1", "SET b 1"]);
            }
            server.wait_for_log(MENDED);

            server.restart();
            let mut client = server.client();
            assert_eq!(client.run("XLEN s"), 2, "{config}");
            assert_eq!(client.run("XLEN half"), 0, "{config}");
            let_ticks_pass(&mut client);
            // The second start found a whole file.
            assert_eq!(server.log().matches(NOTICED).count(), 1);
        }
    }
}

#[test]
fn a_rewrite_that_fails_or_is_called_off_is_tried_again() {
    let endings: [fn(&Server); 2] = [Server::kill_rewrite, |server| {
        server.client().run("CONFIG SET appendonly no");
    }];
    for end_the_rewrite in endings {
        // The first rewrite would last a minute.
        let mut server = after_a_tear("rdb-key-save-delay 60000000");
        let mut client = server.client();
        client.run("XADD s * sent after");
        server.wait_for_log("rewriting started");
        client.run("CONFIG SET rdb-key-save-delay 0");
        end_the_rewrite(&server);
        server.wait_for_log(MENDED);

        server.restart();
        let mut client = server.client();
        assert_eq!(client.run("XLEN s"), 2);
        assert_eq!(client.run("XLEN half"), 0);
    }
}

#[test]
fn the_log_asks_for_a_rewrite_that_cannot_be_started() {
    let server = after_a_tear("rename-command BGREWRITEAOF \"\"");
    server.wait_for_log("rewrite it before the next restart");
    assert_eq!(server.client().run("XLEN s"), 1);
}
