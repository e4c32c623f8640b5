//! A binary-safe client that never retries, reconnects or sends a command of its own.

use std::fmt;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use crate::reply::write_quoted;
use crate::{DEADLINE, Id, Reply};

/// A [`Command`] from mixed arguments: strings, bytes, integers, IDs, replies, and lists of them.
#[macro_export]
macro_rules! cmd {
    ($($arg:expr),+ $(,)?) => { $crate::Command::default()$(.arg(&$arg))+ };
}

/// [`Client::run`] with mixed arguments: `call!(client, "XACK", key, b"\xff", ids)`.
#[macro_export]
macro_rules! call {
    ($client:expr, $($arg:expr),+ $(,)?) => {{
        let command = $crate::cmd!($($arg),+);
        $client.run(command)
    }};
}

/// [`Client::fail`] with mixed arguments.
#[macro_export]
macro_rules! fail {
    ($client:expr, $($arg:expr),+ $(,)?) => {{
        let command = $crate::cmd!($($arg),+);
        $client.fail(command)
    }};
}

/// A command's arguments. One made from a string is split at white space.
#[derive(Clone, Default, PartialEq)]
pub struct Command(pub Vec<Vec<u8>>);

impl Command {
    pub fn arg(mut self, arg: impl Arg) -> Self {
        arg.append_to(&mut self.0);
        self
    }

    /// Appends the command as it travels.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(format!("*{}\r\n", self.0.len()).bytes());
        for arg in &self.0 {
            out.extend(format!("${}\r\n", arg.len()).bytes());
            out.extend(arg);
            out.extend(b"\r\n");
        }
    }
}

impl<Line: AsRef<str>> From<Line> for Command {
    fn from(line: Line) -> Self {
        Self(line.as_ref().split_whitespace().map(Vec::from).collect())
    }
}

impl From<&Command> for Command {
    fn from(command: &Command) -> Self {
        command.clone()
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for arg in self.0.iter().take(40) {
            write_quoted(out, arg)?;
            out.write_str(" ")?;
        }
        Ok(())
    }
}

/// What [`cmd!`] accepts. A list stands for its elements, one argument each.
pub trait Arg {
    fn append_to(&self, args: &mut Vec<Vec<u8>>);
}

macro_rules! displayed_args {
    ($($type:ty),+) => {$(
        impl Arg for $type {
            fn append_to(&self, args: &mut Vec<Vec<u8>>) {
                args.push(self.to_string().into_bytes());
            }
        }
    )+};
}

displayed_args!(str, String, Id, u16, i32, u32, i64, u64, usize);

impl Arg for [u8] {
    fn append_to(&self, args: &mut Vec<Vec<u8>>) {
        args.push(self.to_vec());
    }
}

impl<T: Arg> Arg for [T] {
    fn append_to(&self, args: &mut Vec<Vec<u8>>) {
        self.iter().for_each(|item| item.append_to(args));
    }
}

impl<T, const N: usize> Arg for [T; N]
where
    [T]: Arg,
{
    fn append_to(&self, args: &mut Vec<Vec<u8>>) {
        self[..].append_to(args);
    }
}

impl<T> Arg for Vec<T>
where
    [T]: Arg,
{
    fn append_to(&self, args: &mut Vec<Vec<u8>>) {
        self[..].append_to(args);
    }
}

impl<T: Arg + ?Sized> Arg for &T {
    fn append_to(&self, args: &mut Vec<Vec<u8>>) {
        (**self).append_to(args);
    }
}

impl Arg for Command {
    fn append_to(&self, args: &mut Vec<Vec<u8>>) {
        self.0.append_to(args);
    }
}

impl Arg for Reply {
    fn append_to(&self, args: &mut Vec<Vec<u8>>) {
        match self {
            Self::Int(value) => value.append_to(args),
            Self::Array(items) => items.append_to(args),
            _ => self.bytes().append_to(args),
        }
    }
}

/// One connection, in RESP2 until [`Client::resp3`]. Dropping it disconnects.
pub struct Client {
    socket: TcpStream,
    parser: redis::Parser,
}

impl Client {
    /// Connects to a port on loopback.
    pub fn connect(port: u16) -> io::Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        Ok(Self {
            socket,
            parser: redis::Parser::new(),
        }
        .timeout(DEADLINE))
    }

    pub fn resp3(mut self) -> Self {
        self.run("HELLO 3");
        self
    }

    /// How long a reply may take, in place of [`DEADLINE`].
    pub fn timeout(self, limit: Duration) -> Self {
        self.socket
            .set_read_timeout(Some(limit))
            .expect("a timeout above zero");
        self
    }

    /// The reply to a command that must succeed.
    #[track_caller]
    pub fn run(&mut self, command: impl Into<Command>) -> Reply {
        let command = command.into();
        let reply = self.exchange(&command);
        assert!(reply.error().is_none(), "{command:?}answered {reply:?}");
        reply
    }

    /// The error, code first, of a command that must fail.
    #[track_caller]
    pub fn fail(&mut self, command: impl Into<Command>) -> String {
        let command = command.into();
        match self.exchange(&command) {
            Reply::Error(text) => text,
            reply => panic!("{command:?}should fail, but answered {reply:?}"),
        }
    }

    /// The reply, which may be a [`Reply::Error`].
    #[track_caller]
    pub fn ask(&mut self, command: impl Into<Command>) -> Reply {
        self.exchange(&command.into())
    }

    /// [`Client::ask`] for a connection that may break or time out.
    pub fn try_ask(&mut self, command: impl Into<Command>) -> io::Result<Reply> {
        self.write([&command.into()])?;
        self.try_read()
    }

    /// Sends a command now, for [`Client::read`] to fetch its reply later.
    #[track_caller]
    pub fn send(&mut self, command: impl Into<Command>) {
        self.write([&command.into()])
            .expect("the connection is open");
    }

    /// The next reply or published message, which may be a [`Reply::Error`].
    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().expect("a reply arrives")
    }

    /// [`Client::read`] for a connection that may break or time out.
    pub fn try_read(&mut self) -> io::Result<Reply> {
        let mut value = self.next_value()?;
        // Redis 6.2 can put an invalidation in the middle of a transaction's reply, which pushes the rest out.
        if let redis::Value::Array(items) = &mut value {
            let length = items.len();
            items.retain(|item| !is_invalidation(item));
            while items.len() < length {
                items.push(self.next_value()?);
            }
        }
        Ok(value.into())
    }

    fn next_value(&mut self) -> io::Result<redis::Value> {
        loop {
            let value = self
                .parser
                .parse_value(Uninterrupted(&self.socket))
                .map_err(io::Error::other)?;
            if !is_invalidation(&value) {
                return Ok(value);
            }
        }
    }

    /// Sends commands that must all succeed in one write, then reads their replies.
    #[track_caller]
    pub fn pipeline(
        &mut self,
        commands: impl IntoIterator<Item = impl Into<Command>>,
    ) -> Vec<Reply> {
        let commands: Vec<Command> = commands.into_iter().map(Into::into).collect();
        self.write(&commands).expect("the connection is open");
        let mut replies = Vec::with_capacity(commands.len());
        for command in &commands {
            let reply = self.read();
            assert!(reply.error().is_none(), "{command:?}answered {reply:?}");
            replies.push(reply);
        }
        replies
    }

    /// How many lines of a reply, as sent, equal `wanted`. Nothing is kept: freeing a huge reply
    /// holds up the process's other threads, which a [`Probe`](crate::Probe) would blame on the server.
    #[track_caller]
    pub fn count_lines(&mut self, command: Command, wanted: &str) -> usize {
        self.write([&command, &"PING".into()])
            .expect("the connection is open");
        BufReader::new(&self.socket)
            .lines()
            .map(|line| line.expect("a reply in text arrives"))
            .take_while(|line| line != "+PONG")
            .filter(|line| line == wanted)
            .count()
    }

    #[track_caller]
    fn exchange(&mut self, command: &Command) -> Reply {
        match self.write([command]).and_then(|()| self.try_read()) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?}got no reply: {error}"),
        }
    }

    fn write<'a>(&mut self, commands: impl IntoIterator<Item = &'a Command>) -> io::Result<()> {
        let mut bytes = Vec::new();
        commands
            .into_iter()
            .for_each(|command| command.encode(&mut bytes));
        self.socket.write_all(&bytes)
    }
}

/// With `CLIENT TRACKING` these come between the replies.
fn is_invalidation(value: &redis::Value) -> bool {
    matches!(
        value,
        redis::Value::Push {
            kind: redis::PushKind::Invalidate,
            ..
        }
    )
}

/// A read with a timeout is interrupted when the process is stopped and continued.
struct Uninterrupted<R>(R);

impl<R: io::Read> io::Read for Uninterrupted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }
}
