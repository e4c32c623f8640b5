//! One server process on loopback, in a temporary directory.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::fixture::Rdb;
use crate::info::version_in;
use crate::port::Port;
use crate::{Client, DEADLINE, eventually, eventually_within, paths};

const CONFIG: &str = "server.conf";
const LOG: &str = "server.log";
/// The server binds this after its port, so once it exists the port is answered by our process.
const LISTENING: &str = "listening.sock";
const FAULT_MARKS: [&str; 2] = ["BUG REPORT START", "caught a panic"];

/// How to start a [`Server`]. By default: with the module, no persistence, `DEBUG` and `MODULE` allowed.
#[derive(Clone)]
pub struct ServerBuilder {
    binary: PathBuf,
    wrapper: Vec<String>,
    module: Option<Module>,
    module_args: String,
    config: Vec<String>,
    rdb: Option<Rdb>,
    start_limit: Duration,
    sentinel: bool,
}

#[derive(Clone)]
enum Module {
    Default,
    At(PathBuf),
}

impl ServerBuilder {
    pub fn without_module(mut self) -> Self {
        self.module = None;
        self
    }

    pub fn with_module(mut self) -> Self {
        self.module = Some(Module::Default);
        self
    }

    /// Loads the debug build, which has the fault-injection command.
    pub fn debug_module(self) -> Self {
        self.module_at(paths::debug_module())
    }

    pub fn module_at(mut self, library: impl Into<PathBuf>) -> Self {
        self.module = Some(Module::At(library.into()));
        self
    }

    /// Adds module arguments, such as `"slice-us 100 guard off"`.
    pub fn module_args(mut self, args: &str) -> Self {
        self.module_args += &format!(" {args}");
        self
    }

    /// Adds a line of configuration, such as `"appendonly yes"`. Later lines win.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.config.push(line.into());
        self
    }

    /// Starts from this file.
    pub fn rdb(mut self, rdb: &Rdb) -> Self {
        self.rdb = Some(rdb.clone());
        self
    }

    pub fn replica_of(self, primary: &Server) -> Self {
        self.config(format!("replicaof 127.0.0.1 {}", primary.port()))
    }

    /// Runs the server under a program that keeps its process ID, such as valgrind.
    pub fn under(mut self, program_and_args: &[&str]) -> Self {
        self.wrapper = program_and_args.iter().map(ToString::to_string).collect();
        self
    }

    /// How long starting and loading may take, in place of [`DEADLINE`].
    pub fn start_limit(mut self, limit: Duration) -> Self {
        self.start_limit = limit;
        self
    }

    pub(crate) fn sentinel(mut self) -> Self {
        self.sentinel = true;
        self.without_module()
    }

    /// Returns once the server has loaded its data and answers.
    #[track_caller]
    pub fn start(&self) -> Server {
        match self.try_start() {
            Ok(server) => server,
            Err(log) => panic!("the server did not start:\n{log}"),
        }
    }

    /// The server, or the log of one that exited while starting.
    pub fn try_start(&self) -> Result<Server, String> {
        let mut collisions = 0;
        loop {
            let mut server = Server {
                setup: self.clone(),
                process: None,
                port: Port::reserve(),
                dir: TempDir::with_prefix("safestream-").expect("a temporary directory"),
                faults_expected: false,
            };
            if let Some(rdb) = &self.rdb {
                // A link costs nothing, and a save replaces it without touching the original.
                fs::hard_link(rdb.path(), server.dir().join("dump.rdb"))
                    .expect("a link to the RDB");
            }
            server.write_config();
            match server.launch() {
                Err(log) if log.contains("Address already in use") && collisions < 5 => {
                    collisions += 1
                }
                outcome => return outcome.map(|()| server),
            }
        }
    }

    fn config_text(&self, port: u16) -> String {
        let mut lines = vec![format!(
            "bind 127.0.0.1\nport {port}\nunixsocket {LISTENING}"
        )];
        if !self.sentinel {
            lines.push("save \"\"\nrepl-diskless-sync-delay 0".into());
            if self.version() >= (7, 0) {
                lines.push("enable-debug-command local\nenable-module-command local".into());
            }
        }
        if let Some(module) = &self.module {
            let library = match module {
                Module::Default => &paths::module(),
                Module::At(library) => library,
            };
            lines.push(format!(
                "loadmodule \"{}\"{}",
                library.display(),
                self.module_args
            ));
        }
        lines.extend(self.config.iter().cloned());
        lines.join("\n") + "\n"
    }

    fn version(&self) -> (u32, u32) {
        let output = Command::new(&self.binary).arg("--version").output();
        let output =
            output.unwrap_or_else(|error| panic!("cannot run {}: {error}", self.binary.display()));
        let text = String::from_utf8_lossy(&output.stdout);
        version_in(
            text.split_once("v=")
                .expect("the server prints its version")
                .1,
        )
    }
}

/// A running server. Dropping it kills it, and fails the test if it crashed or the module caught a panic.
pub struct Server {
    setup: ServerBuilder,
    process: Option<Child>,
    port: Port,
    dir: TempDir,
    faults_expected: bool,
}

impl Server {
    /// A server with the module and default settings.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> ServerBuilder {
        ServerBuilder {
            binary: paths::server(),
            wrapper: Vec::new(),
            module: Some(Module::Default),
            module_args: String::new(),
            config: Vec::new(),
            rdb: None,
            start_limit: DEADLINE,
            sentinel: false,
        }
    }

    /// A new connection.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port()).expect("the server accepts a connection")
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// The path of its Unix socket.
    pub fn socket(&self) -> PathBuf {
        self.dir().join(LISTENING)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server is running").id()
    }

    /// Everything that the server has printed, across restarts.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.dir().join(LOG)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log shows {text:?}"), || {
            self.log().contains(text)
        });
    }

    /// Allows a crash report or a caught panic in the log.
    pub fn expect_faults(&mut self) {
        self.faults_expected = true;
    }

    /// Waits until an AOF rewrite has started, and kills its process.
    pub fn kill_rewrite(&self) {
        const STARTED: &str = "append only file rewriting started by pid ";
        self.wait_for_log(STARTED);
        let log = self.log();
        let (_, rest) = log.rsplit_once(STARTED).expect("the log has the line");
        let pid = (rest.lines().next()).and_then(|pid| Pid::from_raw(pid.parse().ok()?));
        kill_process(pid.expect("a process id"), Signal::KILL).expect("the signal is delivered");
    }

    /// `kill -9`. The directory and the port stay reserved for a restart.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Both fail only for a process that has gone already.
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// `SIGTERM`: an orderly shutdown, which flushes the AOF. Returns once the process has ended.
    #[track_caller]
    pub fn shut_down(&mut self) {
        self.signal(Signal::TERM);
        eventually("the server exits", || !self.is_running());
        self.process = None;
    }

    pub fn is_running(&mut self) -> bool {
        self.process
            .as_mut()
            .is_some_and(|process| matches!(process.try_wait(), Ok(None)))
    }

    /// `kill -9` if it still runs, then a start on the same directory, port and configuration file.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        if let Err(log) = self.launch() {
            panic!("the server did not restart:\n{log}");
        }
    }

    /// [`Server::restart`] with a changed setup, such as `ServerBuilder::without_module`.
    #[track_caller]
    pub fn restart_with(&mut self, change: impl FnOnce(ServerBuilder) -> ServerBuilder) {
        self.kill();
        self.setup = change(self.setup.clone());
        self.write_config();
        self.restart();
    }

    /// `SIGSTOP`.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// `SIGCONT`.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        let process = self.process.as_ref().expect("the server is running");
        kill_process(Pid::from_child(process), signal).expect("the signal is delivered");
    }

    fn write_config(&self) {
        let text = self.setup.config_text(self.port());
        fs::write(self.dir().join(CONFIG), text).expect("the configuration is written");
    }

    fn launch(&mut self) -> Result<(), String> {
        let listening = self.socket();
        let _ = fs::remove_file(&listening);
        self.process = Some(self.spawn());
        eventually_within(self.setup.start_limit, "the server has started", || {
            if !self.is_running() {
                return Some(Err(self.log()));
            }
            (listening.exists() && self.has_loaded()).then_some(Ok(()))
        })
    }

    fn spawn(&self) -> Child {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.dir().join(LOG));
        let log = log.expect("the log opens");
        let wrapper = self.setup.wrapper.iter().map(Path::new);
        let mut words = wrapper.chain([self.setup.binary.as_path()]);
        let mut command = Command::new(words.next().expect("a program"));
        command
            .args(words)
            .arg(self.dir().join(CONFIG))
            .args(self.setup.sentinel.then_some("--sentinel"))
            .current_dir(self.dir())
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("the log opens twice"))
            .stdout(log);
        command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
    }

    fn has_loaded(&self) -> bool {
        let reply = Client::connect(self.port()).and_then(|mut client| client.try_ask("PING"));
        reply.is_ok_and(|reply| {
            !reply
                .error()
                .is_some_and(|error| error.starts_with("LOADING"))
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let exit = self
            .process
            .as_mut()
            .and_then(|process| process.try_wait().ok()?);
        let died = exit.is_some_and(|status| status.signal().is_some());
        self.kill();
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let fault = lines
            .iter()
            .position(|line| FAULT_MARKS.iter().any(|mark| line.contains(mark)));
        let from = fault.unwrap_or(lines.len()).saturating_sub(25);
        let excerpt = lines[from..lines.len().min(from + 80)].join("\n");
        if std::thread::panicking() {
            eprintln!(
                "--- log of the server on port {} ---\n{excerpt}",
                self.port()
            );
        } else if (died || fault.is_some()) && !self.faults_expected {
            panic!("the server crashed or the module caught a panic:\n{excerpt}");
        }
    }
}
