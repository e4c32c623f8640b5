//! Starting, holding and finishing jobs.

use testkit::{Arg, Client, Command, Reply, Server, ServerBuilder, call, cmd, eventually};

/// Tiny slices at 1% of the thread: a job over a few thousand entries lasts for seconds.
pub fn slow() -> ServerBuilder {
    Server::builder().module_args("slice-us 50 cpu-percent 1")
}

/// No tick can come between the two calls of a script.
const START_AND_PAUSE: &str =
    "return redis.call('STREAM.JOB', 'PAUSE', redis.call(unpack(ARGV))[2])";

pub trait JobControl {
    /// Starts a job and pauses it right after its first slice. Answers its record.
    fn start_paused(&mut self, command: impl Into<Command>) -> Reply;
    /// `STREAM.JOB <verb>` for the job of this record.
    fn job(&mut self, verb: &str, record: &Reply) -> Reply;
    /// Resumes the job if it is paused, and answers its record once it has ended, however.
    fn outcome(&mut self, record: &Reply) -> Reply;
    /// [`JobControl::outcome`] for a job that must end `done`.
    fn finish(&mut self, record: &Reply) -> Reply;
    /// Runs a command with `WAIT`; its job must end `done`.
    fn complete(&mut self, command: impl Into<Command>) -> Reply;
    /// Waits until this server knows the job and its record has `value` in `field`.
    fn await_field(&mut self, record: &Reply, field: &str, value: &str) -> Reply;
    /// Waits until the job has examined more than this record says.
    fn await_progress(&mut self, record: &Reply);
    /// A number from `INFO safestream`, without its prefix.
    fn stat(&mut self, name: &str) -> i64;
    /// Waits until the module has looked through the data for stored jobs and policies.
    fn await_discovery(&mut self);
    /// The keys of the selected database under `safestream:<kind>`, sorted.
    fn state_keys(&mut self, kind: &str) -> Vec<String>;
    /// The replies to commands run in one `MULTI`.
    fn atomically(&mut self, commands: impl IntoIterator<Item = impl Into<Command>>) -> Reply;
    /// The names of a stream's groups.
    fn group_names(&mut self, key: impl Arg) -> Vec<String>;
}

impl JobControl for Client {
    #[track_caller]
    fn start_paused(&mut self, command: impl Into<Command>) -> Reply {
        let command = command.into();
        let key = call!(self, "COMMAND", "GETKEYS", command)[0].clone();
        let record = call!(self, "EVAL", START_AND_PAUSE, 1, key, command);
        assert_eq!(record["state"], "paused");
        record
    }

    #[track_caller]
    fn job(&mut self, verb: &str, record: &Reply) -> Reply {
        call!(self, "STREAM.JOB", verb, record["id"])
    }

    #[track_caller]
    fn outcome(&mut self, record: &Reply) -> Reply {
        let id = &record["id"];
        eventually("the job is known", || {
            self.ask(cmd!("STREAM.JOB", "INFO", id)).error().is_none()
        });
        // Refused for a job that has ended, which the wait then reports.
        self.ask(cmd!("STREAM.JOB", "RESUME", id));
        call!(self, "STREAM.JOB", "WAIT", id, "TIMEOUT", 50_000)
    }

    #[track_caller]
    fn finish(&mut self, record: &Reply) -> Reply {
        let ended = self.outcome(record);
        assert_eq!(ended["state"], "done", "{ended:?}");
        ended
    }

    #[track_caller]
    fn complete(&mut self, command: impl Into<Command>) -> Reply {
        let ended = self.run(command.into().arg("WAIT"));
        assert_eq!(ended["state"], "done", "{ended:?}");
        ended
    }

    #[track_caller]
    fn await_field(&mut self, record: &Reply, field: &str, value: &str) -> Reply {
        let mut now = Reply::Nil;
        eventually(&format!("{field} is {value} for {record:?}"), || {
            now = self.ask(cmd!("STREAM.JOB", "INFO", record["id"]));
            let Some(state) = now.error().is_none().then(|| &now["state"]) else {
                return false;
            };
            let has_ended = ["done", "failed", "cancelled"].contains(&&*state.text());
            assert!(now[field] == value || !has_ended, "it ended: {now:?}");
            now[field] == value
        });
        now
    }

    #[track_caller]
    fn await_progress(&mut self, record: &Reply) {
        eventually(&format!("there is progress from {record:?}"), || {
            self.job("INFO", record)["examined"].int() > record["examined"].int()
        });
    }

    #[track_caller]
    fn stat(&mut self, name: &str) -> i64 {
        self.info("safestream").int(&format!("safestream_{name}"))
    }

    #[track_caller]
    fn await_discovery(&mut self) {
        eventually("the scan is over", || self.stat("discovery_complete") == 1);
    }

    fn state_keys(&mut self, kind: &str) -> Vec<String> {
        let mut keys = call!(self, "KEYS", format!("safestream:{kind}*")).texts();
        keys.sort();
        keys
    }

    #[track_caller]
    fn atomically(&mut self, commands: impl IntoIterator<Item = impl Into<Command>>) -> Reply {
        self.run("MULTI");
        self.pipeline(commands);
        self.run("EXEC")
    }

    #[track_caller]
    fn group_names(&mut self, key: impl Arg) -> Vec<String> {
        let groups = call!(self, "XINFO", "GROUPS", key);
        let names = groups.items().iter().map(|group| group["name"].text());
        names.collect()
    }
}
