//! Who sends a command, and by which route.

use std::io::Write;
use std::net::TcpStream;

use testkit::{Client, Command, Reply, Server, call, cmd, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Direct,
    Multi,
    Script,
}

impl Route {
    pub const ALL: [Self; 3] = [Self::Direct, Self::Multi, Self::Script];
    pub const UNABLE_TO_WAIT: [Self; 2] = [Self::Multi, Self::Script];

    /// The command's own reply, which may be an error.
    #[track_caller]
    pub fn ask(self, client: &mut Client, command: impl Into<Command>) -> Reply {
        let command = command.into();
        match self {
            Self::Direct => client.ask(command),
            Self::Script => client.ask(in_script(command)),
            Self::Multi => {
                client.run("MULTI");
                let queued = client.ask(command);
                if queued.error().is_some() {
                    client.run("DISCARD");
                    return queued;
                }
                client.run("EXEC")[0].clone()
            }
        }
    }

    #[track_caller]
    pub fn run(self, client: &mut Client, command: impl Into<Command>) -> Reply {
        let command = command.into();
        let reply = self.ask(client, &command);
        assert!(reply.error().is_none(), "{self:?} {command:?}: {reply:?}");
        reply
    }

    #[track_caller]
    pub fn fail(self, client: &mut Client, command: impl Into<Command>) -> String {
        let command = command.into();
        match self.ask(client, &command) {
            Reply::Error(text) => text,
            reply => panic!("{self:?} {command:?}should fail, but answered {reply:?}"),
        }
    }

    /// The command must fail for want of a right, not for some other reason.
    #[track_caller]
    pub fn assert_denied(self, client: &mut Client, command: impl Into<Command>) {
        let command = command.into();
        let error = self.fail(client, &command);
        let marks = [
            "NOPERM",
            "The user executing the script",
            "ACL failure",
            "its own keys are for",
        ];
        // Redis 6.2 has the module's refusal as a command's name, which it does not repeat to a script.
        let is_unnamed = error.contains("Unknown Redis command") && !client.is_at_least(7, 0);
        let is_denial = is_unnamed || marks.iter().any(|mark| error.contains(mark));
        assert!(is_denial, "{self:?} {command:?}: {error}");
    }
}

/// A script that runs `command` and answers its reply or its error.
pub fn in_script(command: Command) -> Command {
    cmd!("EVAL", "return redis.pcall(unpack(ARGV))", 0, command)
}

/// A connection of the user `name`, who now has exactly these ACL rules.
#[track_caller]
pub fn login(server: &Server, name: &str, rules: &str) -> Client {
    let mut client = server.client();
    let rules = Command::from(format!("reset resetchannels on nopass {rules}"));
    call!(client, "ACL", "SETUSER", name, rules);
    call!(client, "AUTH", name, "any");
    client
}

/// A connection that listens on the channels that match `pattern`.
pub fn listener(server: &Server, pattern: &str) -> Client {
    let mut client = server.client();
    call!(client, "PSUBSCRIBE", pattern);
    client
}

/// Every message so far that a [`listener`] has not read, as `<channel> <message>`.
pub fn heard(listener: &mut Client) -> Vec<String> {
    listener.send("PING");
    let messages = std::iter::repeat_with(|| listener.read());
    messages
        .take_while(|message| message[0] == "pmessage")
        .map(|message| message.texts()[2..].join(" "))
        .collect()
}

/// A connection that has sent `command` and is blocked on it, with its client ID.
#[track_caller]
pub fn blocked_on(server: &Server, command: impl Into<Command>) -> (Client, i64) {
    let (mut client, mut observer) = (server.client(), server.client());
    let id = client.run("CLIENT ID").int();
    client.send(command);
    eventually("the client is blocked", || {
        let line = call!(observer, "CLIENT", "LIST", "ID", id).text();
        line.contains(" flags=b ")
    });
    (client, id)
}

/// Connects as `redis-cli --replica` does: it gets every write and acknowledges none.
pub fn sync_listener(server: &Server) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", server.port())).expect("a connection");
    socket.write_all(b"SYNC\r\n").expect("the request is sent");
    let mut client = server.client();
    eventually("the listener is online", || {
        client
            .info("replication")
            .0
            .contains("state=online,offset=0")
    });
    socket
}
