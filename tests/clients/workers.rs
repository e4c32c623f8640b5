//! Workers as their libraries' manuals write them, with nothing in them that knows of the module.
//!
//! Each counts its runs of a job in the hash `runs`, and acts on the job's name: see `jobs.py`.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use testkit::{Client, Server, call, eventually, paths};

const RULES: &str = "RETRY 2000 DLQ dlq MAXDELIVERIES 3";
/// Together they take three leases.
const SLOW_JOBS: usize = 24;

struct Library {
    /// `python` stands for the one that has the libraries.
    command: &'static str,
    /// An entry's field and value for a job.
    encode: fn(&str) -> [String; 2],
}

/// Dropping it is `kill -9`, also for the processes that it has started.
struct Worker(Child);

impl Drop for Worker {
    fn drop(&mut self) {
        // Both fail only for processes that have gone already.
        let _ = Command::new("sh")
            .args(["-c", &format!("kill -9 -{}", self.0.id())])
            .status();
        let _ = self.0.wait();
    }
}

struct Queue {
    library: Library,
    server: Server,
    client: Client,
}

impl Queue {
    /// Returns once `working` workers are waiting for a job.
    fn start_worker(&mut self, name: &str, working: i64) -> Worker {
        let (program, args) = self
            .library
            .command
            .split_once(' ')
            .expect("a program and its arguments");
        let process = Command::new(if program == "python" {
            paths::python()
        } else {
            program.into()
        })
        .args(args.split(' '))
        .envs([
            ("PORT", self.server.port().to_string()),
            ("NAME", name.into()),
        ])
        .current_dir(paths::repository().join("tests/clients"))
        .process_group(0)
        .stdout(Stdio::null())
        .stderr(std::fs::File::create(self.server.dir().join(name)).expect("a file for its log"))
        .spawn();
        let mut worker = Worker(process.expect("the worker starts"));
        eventually("the worker is ready", || {
            let log = std::fs::read_to_string(self.server.dir().join(name));
            assert!(matches!(worker.0.try_wait(), Ok(None)), "it ended: {log:?}");
            self.client
                .info("safestream")
                .int("safestream_blocked_readers")
                >= working
        });
        worker
    }

    /// In one step, so that one worker fetches them all.
    fn add(&mut self, jobs: &[String]) {
        self.client.run("MULTI");
        for job in jobs {
            call!(self.client, "XADD", "jobs", "*", (self.library.encode)(job));
        }
        self.client.run("EXEC");
    }

    fn runs(&mut self, job: &str) -> i64 {
        call!(self.client, "HINCRBY", "runs", job, 0).int()
    }

    fn await_settled(&mut self, last_job: &str) {
        eventually("every job is settled", || {
            self.runs(last_job) > 0 && self.client.pending("jobs", "workers") == 0
        });
    }
}

fn assert_recovers(library: Library) {
    let server = Server::start();
    let mut client = server.client();
    client.run("XGROUP CREATE jobs workers 0 MKSTREAM");
    let set = format!("STREAM.POLICY SET jobs workers {RULES}");
    if !client.is_at_least(7, 0) {
        return assert!(client.fail(set).contains("Redis 7.0"));
    }
    client.run(set);
    let mut queue = Queue {
        library,
        server,
        client,
    };

    let doomed = queue.start_worker("doomed", 1);
    queue.add(&["hang-once".into()]);
    eventually("it is in the middle of the job", || {
        queue.runs("hang-once") == 1
    });
    drop(doomed);
    let _first = queue.start_worker("first", 1);
    queue.await_settled("hang-once");
    assert_eq!(
        (queue.runs("hang-once"), queue.client.run("XLEN dlq").int()),
        (2, 0)
    );

    let _second = queue.start_worker("second", 2);
    let slow: Vec<_> = (0..SLOW_JOBS)
        .map(|number| format!("slow-{number}"))
        .collect();
    queue.add(&slow);
    queue.await_settled(&slow[SLOW_JOBS - 1]);
    assert_eq!(
        slow.iter().map(|job| queue.runs(job)).collect::<Vec<_>>(),
        [1; SLOW_JOBS]
    );

    queue.add(&["poison".into()]);
    queue.await_settled("poison");
    let letters = queue.client.run("XRANGE dlq - +");
    assert_eq!((queue.runs("poison"), letters.items().len()), (3, 1));
    assert_eq!(letters[0][1]["dlq:retry_count"], "3");
    assert_eq!(
        queue.client.run("STREAM.POLICY GET jobs workers")["redelivered"],
        3
    );
}

/// Gives up after 1.5 s.
const CONFIGURED: &str =
    "template queues jobs workers RETRY 500 BREAKER 3 100 RECREATE DLQ :dlq MAXDELIVERIES 3";
const OUTAGE: Duration = Duration::from_secs(9);

fn assert_rides_out_an_outage_and_an_empty_restart(library: Library) {
    // Redis 6.2 has no RETRY, and so refuses to load the template.
    if !Server::start().client().is_at_least(7, 0) {
        return;
    }
    let server = Server::builder().module_args(CONFIGURED).start();
    let mut queue = Queue {
        library,
        client: server.client(),
        server,
    };
    let _worker = queue.start_worker("worker", 1);
    let jobs =
        |name: &str, count| Vec::from_iter((0..count).map(|number| format!("{name}-{number}")));
    let assert_only_poison_fails = |queue: &mut Queue, good: i64| {
        eventually("every job is settled", || {
            queue.client.run("SCARD done") == good && queue.client.pending("jobs", "workers") == 0
        });
        let letters = queue.client.run("XRANGE {jobs}:dlq - +");
        let [field, poison] = (queue.library.encode)("poison");
        assert_eq!(
            Vec::from_iter(
                letters
                    .items()
                    .iter()
                    .map(|letter| letter[1][&*field].text())
            ),
            [poison]
        );
    };

    queue.client.run("SET outage 1");
    queue.add(&[jobs("early", 4), vec!["poison".into()], jobs("middle", 2)].concat());
    for job in jobs("late", 3) {
        std::thread::sleep(OUTAGE / 3);
        queue.add(&[job]);
    }
    assert_ne!(
        queue.client.run("STREAM.POLICY GET jobs workers")["breaker"],
        "closed"
    );
    queue.client.run("DEL outage");
    assert_only_poison_fails(&mut queue, 9);

    queue.server.restart();
    queue.client = queue.server.client();
    assert_eq!(queue.client.run("EXISTS done"), 0);
    queue.add(&[jobs("after", 3), vec!["poison".into()], jobs("last", 1)].concat());
    assert_only_poison_fails(&mut queue, 4);
}

fn plain(job: &str) -> [String; 2] {
    ["job".into(), job.into()]
}

const FASTSTREAM: Library = Library {
    command: "python faststream_worker.py",
    encode: |job| ["__data__".into(), job.into()],
};

const TASKIQ: Library = Library {
    command: "python -m taskiq worker taskiq_worker:broker --workers 1 --max-async-tasks 1",
    encode: |job| {
        let task = format!(
            r#"{{"task_id":"{job}","task_name":"run","labels":{{}},"args":["{job}"],"kwargs":{{}}}}"#
        );
        ["data".into(), task]
    },
};

const NODE_REDIS: Library = Library {
    command: "node node_worker.mjs",
    encode: plain,
};

#[test]
fn faststream() {
    assert_recovers(FASTSTREAM);
}

#[test]
fn faststream_in_an_outage() {
    assert_rides_out_an_outage_and_an_empty_restart(FASTSTREAM);
}

#[test]
fn faststream_in_order() {
    let server = Server::start();
    let mut queue = Queue {
        library: FASTSTREAM,
        client: server.client(),
        server,
    };
    if !queue.client.is_at_least(7, 0) {
        return;
    }
    queue.client.pipeline([
        "XGROUP CREATE jobs workers 0 MKSTREAM".into(),
        format!("STREAM.POLICY SET jobs workers {RULES} ORDERBY account"),
    ]);
    let _workers = [1, 2, 3].map(|number| queue.start_worker(&format!("worker-{number}"), number));
    let steps = ["1", "2-flaky", "3", "4", "5"];
    for step in steps {
        for account in ["a", "b", "c"] {
            let job = (queue.library.encode)(&format!("{account}{step}"));
            call!(queue.client, "XADD", "jobs", "*", job, "account", account);
        }
    }
    eventually("every job is done", || {
        queue.client.run("LLEN finished") == 15
    });
    let finished = queue.client.run("LRANGE finished 0 -1").texts();
    for account in ["a", "b", "c"] {
        assert_eq!(
            Vec::from_iter(finished.iter().filter_map(|job| job.strip_prefix(account))),
            steps
        );
    }
}

#[test]
fn taskiq() {
    assert_recovers(TASKIQ);
}

#[test]
fn taskiq_in_an_outage() {
    assert_rides_out_an_outage_and_an_empty_restart(TASKIQ);
}

#[test]
fn a_redis_py_loop() {
    assert_recovers(Library {
        command: "python redis_worker.py",
        encode: plain,
    });
}

#[test]
fn a_node_redis_loop() {
    assert_recovers(NODE_REDIS);
}

#[test]
fn a_node_redis_loop_in_an_outage() {
    assert_rides_out_an_outage_and_an_empty_restart(NODE_REDIS);
}
