//! The three forms in which a server keeps its data.

use testkit::{Client, Info, ServerBuilder, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Files {
    Rdb,
    AofWithPreamble,
    AofOfCommands,
}

impl Files {
    pub const ALL: [Self; 3] = [Self::Rdb, Self::AofWithPreamble, Self::AofOfCommands];

    pub fn on(self, setup: ServerBuilder) -> ServerBuilder {
        // What the server has written outlasts its own death without an fsync.
        let aof = "appendonly yes\nappendfsync no\naof-use-rdb-preamble";
        match self {
            Self::Rdb => setup,
            Self::AofWithPreamble => setup.config(format!("{aof} yes")),
            Self::AofOfCommands => setup.config(format!("{aof} no")),
        }
    }

    /// Saves the RDB or rewrites the AOF.
    pub fn write(self, client: &mut Client) {
        if self == Self::Rdb {
            client.run("SAVE");
            return;
        }
        client.run("BGREWRITEAOF");
        eventually("the rewrite is over", || {
            let info = client.info("persistence");
            assert_eq!(info.text("aof_last_bgrewrite_status"), "ok");
            !is_rewriting_aof(&info)
        });
    }
}

pub fn is_rewriting_aof(info: &Info) -> bool {
    info.int("aof_rewrite_in_progress") + info.int("aof_rewrite_scheduled") > 0
}
