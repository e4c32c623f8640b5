//! A primary and its replica, and what can go wrong with them.

use crate::support::memory::used_memory;
use testkit::{Server, call, eventually};

use crate::support::checks::let_ticks_pass;
use crate::support::circumstances::Setup;
use crate::support::persistence::{Files, is_rewriting_aof};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillPrimary,
    KillReplica,
    /// The replica takes over with whatever has reached it.
    KillAndPromote,
    /// Both are primaries for a while; the old one's writes are then thrown away.
    SplitBrain,
    PlannedFailover,
    PauseClients,
    StopPrimary,
    StopReplica,
    RewriteAndKill,
    /// The primary is over `maxmemory`, with nothing to evict.
    FillMemory,
}

impl Fault {
    pub const ALL: [Self; 10] = [
        Self::KillPrimary,
        Self::KillReplica,
        Self::KillAndPromote,
        Self::SplitBrain,
        Self::PlannedFailover,
        Self::PauseClients,
        Self::StopPrimary,
        Self::StopReplica,
        Self::RewriteAndKill,
        Self::FillMemory,
    ];
}

pub struct Pair {
    pub primary: Server,
    pub replica: Server,
}

impl Pair {
    pub fn start() -> Self {
        // Small slices put many ticks, and so many points of failure, into each job. The servers
        // change roles, so each kind of persistence and the I/O threads get a turn as the primary.
        let setup = Server::builder().module_args("slice-us 100 cpu-percent 10");
        let pair = Self {
            primary: Files::AofWithPreamble.on(setup.clone()).start(),
            replica: Files::AofOfCommands
                .on(Setup::IoThreads.configure(setup))
                .start(),
        };
        Setup::IoThreads.establish(&pair.replica);
        pair.heal();
        pair
    }

    pub fn suffer(&mut self, fault: Fault) {
        let Self { primary, replica } = self;
        match fault {
            Fault::KillPrimary => primary.restart(),
            Fault::KillReplica => replica.restart(),
            Fault::KillAndPromote => {
                primary.kill();
                replica.client().run("REPLICAOF NO ONE");
                primary.restart();
                std::mem::swap(primary, replica);
            }
            Fault::SplitBrain => {
                replica.client().run("REPLICAOF NO ONE");
                let_ticks_pass(&mut replica.client());
                std::mem::swap(primary, replica);
            }
            Fault::PlannedFailover => {
                primary.client().run("FAILOVER");
                eventually("the replica takes over", || replica.is_primary());
                primary.catch_up_with(replica);
                std::mem::swap(primary, replica);
            }
            Fault::PauseClients => {
                primary
                    .client()
                    .pipeline(["CLIENT PAUSE 50 WRITE", "DEL nothing"]);
            }
            Fault::FillMemory => {
                let mut client = primary.client();
                let limit = used_memory(&mut client) / 2;
                call!(client, "CONFIG", "SET", "maxmemory", limit);
                assert!(client.fail("SET filler 1").starts_with("OOM"));
                let_ticks_pass(&mut client);
                client.run("CONFIG SET maxmemory 0");
            }
            Fault::StopPrimary => stop_for_a_while(primary, replica),
            Fault::StopReplica => stop_for_a_while(replica, primary),
            Fault::RewriteAndKill => {
                Files::AofWithPreamble.write(&mut primary.client());
                primary.restart();
            }
        }
        self.heal();
    }

    /// Returns once the replica follows the primary and has the data in its own AOF.
    fn heal(&self) {
        let mut client = self.replica.client();
        eventually("the replica is told whom to follow", || {
            let follow = format!("REPLICAOF 127.0.0.1 {}", self.primary.port());
            client.ask(follow).error().is_none()
        });
        self.replica.catch_up_with(&self.primary);
        // The replica rewrites after its full sync, and the primary if a kill tore its last write.
        for mut client in [client, self.primary.client()] {
            eventually("the AOF is written", || {
                !is_rewriting_aof(&client.info("persistence"))
            });
        }
    }
}

fn stop_for_a_while(stopped: &Server, other: &Server) {
    stopped.freeze();
    let_ticks_pass(&mut other.client());
    stopped.thaw();
}
