//! What a generated test varies besides its commands: the server's set-up, each client's state and
//! the shape of the data.

use std::io;

use rand::Rng;
use rand::rngs::SmallRng;
use testkit::fixture::{Entry, Group, Pending, Stream};
use testkit::{Client, Command, Server, ServerBuilder, cmd, eventually, now_ms};

use super::callers::{in_script, sync_listener};
use super::queue::{HOUR_MS, id};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setup {
    Plain,
    /// At its memory limit, with keys that it may evict.
    Evicting,
    ManyDatabases,
    /// One node that serves every slot.
    Cluster,
    /// With a replica that never acknowledges, like `redis-cli --replica`.
    OddReplica,
    /// Commands are read, parsed and perhaps looked up off the main thread.
    IoThreads,
}

impl Setup {
    pub fn configure(self, server: ServerBuilder) -> ServerBuilder {
        match self {
            Self::Plain | Self::OddReplica => server,
            Self::Evicting => server.config("maxmemory-policy volatile-lru"),
            Self::ManyDatabases => server.config("databases 10000"),
            Self::Cluster => server.config("cluster-enabled yes"),
            // Valkey's threads spin. With more of them than cores, each command waits for the scheduler.
            Self::IoThreads => server.config("io-threads 2\nio-threads-do-reads yes"),
        }
    }

    pub fn databases(self) -> i64 {
        if self == Self::Cluster { 1 } else { 2 }
    }

    /// Makes a server that has just started into this set-up.
    pub fn establish(self, server: &Server) {
        let mut client = server.client();
        match self {
            Self::Cluster => {
                let slots: Vec<_> = (0..16384).collect();
                client.run(cmd!("CLUSTER", "ADDSLOTS", slots));
                eventually("the cluster is up", || {
                    client
                        .run("CLUSTER INFO")
                        .text()
                        .contains("cluster_state:ok")
                });
                server.wait_until_slots_are_noticed();
            }
            Self::OddReplica => {
                let mut listener = sync_listener(server);
                // It ends when the server does.
                std::thread::spawn(move || io::copy(&mut listener, &mut io::sink()));
            }
            // With busy threads, Valkey 9.1.0 now and then drops the start of a reply that is built in parts.
            // https://github.com/valkey-io/valkey/pull/4060
            Self::IoThreads if client.info("server").get("valkey_version") != Some("9.1.0") => {
                keep_io_threads_busy(&mut client)
            }
            _ => {}
        }
        self.fill(&mut client);
    }

    /// The keys that the set-up needs, in databases that the tests do not use. Again after a flush.
    pub fn fill(self, client: &mut Client) {
        match self {
            Self::Evicting => {
                client.run("CONFIG SET maxmemory 0");
                let cache = "redis.call('SELECT', 9) local value = string.rep('x', 10000)
                    for n = 1, 4000 do redis.call('SET', n, value, 'EX', 9999) end";
                client.pipeline([cmd!("EVAL", cache, 0), cmd!("SELECT", 0)]);
                let used = client.info("memory").int("used_memory");
                client.run(cmd!("CONFIG", "SET", "maxmemory", used - (1 << 20)));
            }
            Self::ManyDatabases => {
                let spread = "for db = 9, 9999, 30 do redis.call('SELECT', db) redis.call('SET', 'a', 1) end";
                client.pipeline([cmd!("EVAL", spread, 0), cmd!("SELECT", 0)]);
            }
            _ => {}
        }
    }
}

/// Puts the connection in a random mix of modes. A server that lacks one refuses it.
pub fn vary_state(client: &mut Client, random: &mut SmallRng) {
    for [on, off] in [
        ["HELLO 3", "HELLO 2"],
        ["CLIENT NO-TOUCH ON", "CLIENT NO-TOUCH OFF"],
        ["CLIENT NO-EVICT ON", "CLIENT NO-EVICT OFF"],
        ["CLIENT TRACKING ON NOLOOP", "CLIENT TRACKING OFF"],
    ] {
        client.ask(if random.random_bool(0.5) { on } else { off });
    }
}

/// Valkey leaves its threads idle under a light load. Its releases name the setting differently.
pub fn keep_io_threads_busy(client: &mut Client) {
    client.ask("CONFIG SET io-threads-always-active yes");
    client.ask("CONFIG SET events-per-io-thread 0");
}

/// The command in a script, which one time in three is read-only.
pub fn in_some_script(command: Command, random: &mut SmallRng) -> Command {
    let mut script = in_script(command);
    if random.random_ratio(1, 3) {
        script.0[0] = "EVAL_RO".into();
    }
    script
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    WideEntries,
    LargeEntries,
    LongNames,
    ManyGroups,
    ManyConsumers,
    ExtremeCounts,
}

impl Shape {
    pub const ALL: [Self; 6] = [
        Self::WideEntries,
        Self::LargeEntries,
        Self::LongNames,
        Self::ManyGroups,
        Self::ManyConsumers,
        Self::ExtremeCounts,
    ];

    /// A stream whose group `g` has entries 1 to `pending` pending, alice's among them.
    pub fn stream(self, pending: u64) -> Stream {
        let entry = move |index: u64| {
            let (fields, bytes) = match self {
                Self::WideEntries if index.is_multiple_of(50) => (2000, 1),
                Self::LargeEntries if index.is_multiple_of(50) => (1, 50_000),
                _ => (1, 1),
            };
            Entry::new(
                id(index as i64 + 1),
                (0..fields).map(|field| (format!("f{field}"), "v".repeat(bytes))),
            )
        };
        let hour_ago = now_ms() - HOUR_MS;
        let (others, name_bytes) = match self {
            Self::ManyConsumers => (150, 1),
            Self::LongNames => (1, 3000),
            _ => (1, 1),
        };
        let group = Group::new("g").consumer("alice", hour_ago).consumers(
            &"w".repeat(name_bytes),
            others,
            hour_ago,
        );
        let group = group.pending(pending, move |index| Pending {
            id: id(index as i64 + 1),
            owner: index as usize % (others + 1),
            delivered_ms: hour_ago,
            deliveries: match self {
                Self::ExtremeCounts => [0, i64::MAX as u64, u64::MAX][index as usize % 3],
                _ => 1,
            },
        });
        let extra_groups = if matches!(self, Self::ManyGroups) {
            150
        } else {
            0
        };
        let stream = Stream::new().entries(pending, entry).group(group);
        (0..extra_groups).fold(stream, |stream, number| {
            stream.group(Group::new(format!("extra{number}")))
        })
    }
}
