//! How far the replicas are behind.

use crate::base::settings;
use crate::host::{Host, ListedClient, config};

/// The default `repl-timeout`: a real replica that is silent for longer has been dropped.
const LONGEST_SILENCE_S: u64 = 60;

#[derive(Debug, PartialEq, Eq)]
enum Replica {
    /// Until it is online, everything written piles up in its buffer.
    Syncing,
    Online {
        acknowledged: u64,
    },
    /// It receives the writes and never acknowledges any, as `redis-cli --replica` does.
    Listener,
}

impl Replica {
    /// From a `slave<n>` line of `INFO`.
    fn parse(line: &str) -> Self {
        let field = |name| line.split(',').find_map(|pair| pair.strip_prefix(name));
        let number = |name| field(name).and_then(|text| text.parse().ok()).unwrap_or(0);
        let acknowledged = number("offset=");
        if acknowledged == 0 && (number("port=") == 0 || number("lag=") > LONGEST_SILENCE_S) {
            Replica::Listener
        } else if field("state=") == Some("online") {
            Replica::Online { acknowledged }
        } else {
            Replica::Syncing
        }
    }
}

pub struct Replicas {
    /// The offset of the last write that was passed on to the replicas.
    pub sent: u64,
    all: Vec<Replica>,
}

impl Replicas {
    pub fn read(host: &dyn Host) -> Self {
        let info = host.info(c"replication");
        let lines = (0..).map_while(|index| info.text(&format!("slave{index}")));
        Self {
            sent: info.number("master_repl_offset").unwrap_or(0),
            all: lines.map(|line| Replica::parse(&line)).collect(),
        }
    }

    /// Whether some replica has yet to acknowledge `offset`. Listeners do not count.
    pub fn any_lacks(&self, offset: u64) -> bool {
        self.all.iter().any(|replica| match *replica {
            Replica::Syncing => true,
            Replica::Online { acknowledged } => acknowledged < offset,
            Replica::Listener => false,
        })
    }
}

/// How far behind a replica may be: `max-replica-lag-bytes`, or less if its output buffer limit is
/// small.
pub fn lag_limit(host: &dyn Host) -> u64 {
    let buffers = config(host, "client-output-buffer-limit")
        .and_then(|limits| smallest_replica_buffer(&limits));
    let setting = settings::MAX_REPLICA_LAG_BYTES.get();
    buffers.map_or(setting, |bytes| setting.min((bytes / 2).max(1)))
}

fn smallest_replica_buffer(limits: &str) -> Option<u64> {
    let mut words = limits
        .split(' ')
        .skip_while(|word| !["slave", "replica"].contains(word));
    words.next()?;
    words
        .take(2)
        .filter_map(|bytes| bytes.parse().ok())
        .filter(|&bytes| bytes > 0)
        .min()
}

/// Why background writes must wait for a replica, as a word for `waiting-for`.
pub fn hold(host: &dyn Host, limit: u64) -> Option<&'static str> {
    let replicas = Replicas::read(host);
    if replicas.all.contains(&Replica::Syncing) {
        return Some("replica-sync");
    }
    replicas
        .any_lacks(replicas.sent.saturating_sub(limit))
        .then_some("replica-lag")
}

/// A listener is judged by what waits in its output buffer. Finding that out visits every client.
pub fn listeners_hold(host: &dyn Host, limit: u64) -> Option<&'static str> {
    if !Replicas::read(host).all.contains(&Replica::Listener) {
        return None;
    }
    // The buffer's size counts whole blocks, so it can stay large after everything was sent.
    let is_behind = |client: &ListedClient| {
        client.field("events").contains(&b'w') && client.number("omem") > limit
    };
    let reply = host.read(c"CLIENT", &[b"LIST", b"TYPE", b"replica"]).ok()?;
    ListedClient::all(&reply)
        .any(|client| is_behind(&client))
        .then_some("replica-lag")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smaller_of_the_hard_and_soft_limits_counts() {
        let limits = |replica| format!("normal 0 0 0 slave {replica} pubsub 9 8 60");
        assert_eq!(smallest_replica_buffer(&limits("400 100 60")), Some(100));
        assert_eq!(smallest_replica_buffer(&limits("400 0 0")), Some(400));
        assert_eq!(smallest_replica_buffer(&limits("0 0 0")), None);
    }

    #[test]
    fn a_replica_that_is_still_loading_its_copy_is_no_listener() {
        for (line, expected) in [
            (
                "port=7,state=online,offset=0,lag=1",
                Replica::Online { acknowledged: 0 },
            ),
            (
                "port=0,state=online,offset=9,lag=0",
                Replica::Online { acknowledged: 9 },
            ),
            ("port=7,state=wait_bgsave,offset=0,lag=0", Replica::Syncing),
            ("port=0,state=send_bulk,offset=0,lag=0", Replica::Listener),
            ("port=7,state=online,offset=0,lag=61", Replica::Listener),
        ] {
            assert_eq!(Replica::parse(line), expected, "{line}");
        }
    }
}
