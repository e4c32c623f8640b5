//! Ways to delete, purge and trim.

use testkit::{Client, Command, Id, call, cmd};

use super::Family::{DeleteConsumer, DeleteGroup, DeleteKey, Purge, Reap, Trim};
use super::{Operation, held_by, job, send};
use crate::data::{CONSUMER, Data, GROUP, KEY};
use crate::peers;

pub const DEL: Operation =
    Operation::peer(DeleteKey, "DEL", |client, _| send(client, cmd!("DEL", KEY)));
pub const UNLINK: Operation = Operation::peer(DeleteKey, "UNLINK", |client, _| {
    send(client, cmd!("UNLINK", KEY))
});
pub const UNLINK_TRAP: Operation = Operation {
    name: "UNLINK, an empty group first",
    prepare: |client, size| {
        call!(client, "XGROUP", "CREATE", KEY, "audit", "$");
        size
    },
    ..UNLINK
};
pub const SAFEDEL: Operation = Operation::ours(DeleteKey, "STREAM.SAFEDEL", |client, _| {
    job(client, cmd!("STREAM.SAFEDEL", KEY))
});
pub const SAFEDEL_FLAT_OUT: Operation = Operation {
    name: "STREAM.SAFEDEL, cpu-percent 90",
    module: Some("cpu-percent 90"),
    ..SAFEDEL
};
pub const SAFEDEL_FIXED: Operation = Operation {
    name: "STREAM.SAFEDEL, cpu-percent 30",
    module: Some("cpu-percent 30"),
    ..SAFEDEL
};
pub const SAFEDEL_TENFOLD: Operation = Operation {
    name: "STREAM.SAFEDEL, ten times the size",
    data: Data::TenfoldIncident,
    ..SAFEDEL
};
pub const LAZYFREE: Operation =
    Operation::ours(DeleteKey, "STREAM.SAFEDEL LAZYFREE", |client, _| {
        job(client, cmd!("STREAM.SAFEDEL", KEY, "LAZYFREE"));
    });
pub const GUARDED_DEL: Operation = DEL.guarded("guarded DEL");
pub const GUARDED_UNLINK: Operation = UNLINK_TRAP.guarded("guarded UNLINK, an empty group first");
pub const LUA_LOOP: Operation =
    Operation::peer(DeleteKey, "Lua XPENDING+XACK loop, DEL", |client, _| {
        peers::lua::drain(client);
        call!(client, "DEL", KEY);
    });
pub const CLIENT_LOOP: Operation =
    Operation::peer(DeleteKey, "client XPENDING+XACK loop, DEL", |client, _| {
        peers::client::drain(client);
        call!(client, "DEL", KEY);
    });

pub const DESTROY: Operation = Operation::peer(DeleteGroup, "XGROUP DESTROY", |client, _| {
    send(client, cmd!("XGROUP", "DESTROY", KEY, GROUP));
});
pub const SAFEDEL_GROUP: Operation =
    Operation::ours(DeleteGroup, "STREAM.SAFEDEL GROUP", |client, _| {
        job(client, cmd!("STREAM.SAFEDEL", KEY, "GROUP", GROUP));
    });
pub const REBUILD_GROUP: Operation =
    Operation::ours(DeleteGroup, "STREAM.SAFEDEL GROUP LAZYFREE", |client, _| {
        rebuild(client, cmd!("STREAM.SAFEDEL", KEY, "GROUP", GROUP));
    });
pub const REBUILD_CAPPED: Operation = Operation {
    name: "The same, keeping 100,000 entries",
    data: Data::Capped,
    ..REBUILD_GROUP
};
pub const GUARDED_DESTROY: Operation = DESTROY.guarded("guarded XGROUP DESTROY");

pub const DELCONSUMER: Operation = Operation {
    prepare: |client, _| held_by(client, CONSUMER),
    ..Operation::peer(DeleteConsumer, "XGROUP DELCONSUMER", |client, _| {
        send(client, cmd!("XGROUP", "DELCONSUMER", KEY, GROUP, CONSUMER));
    })
};
pub const SAFEDEL_CONSUMER: Operation = Operation {
    prepare: DELCONSUMER.prepare,
    ..Operation::ours(DeleteConsumer, "STREAM.SAFEDEL CONSUMER", |client, _| {
        job(
            client,
            cmd!("STREAM.SAFEDEL", KEY, "GROUP", GROUP, "CONSUMER", CONSUMER),
        );
    })
};
pub const GUARDED_DELCONSUMER: Operation = DELCONSUMER.guarded("guarded XGROUP DELCONSUMER");

pub const PURGE: Operation = Operation::ours(Purge, "STREAM.PURGE ALL", |client, _| {
    job(client, cmd!("STREAM.PURGE", KEY, GROUP, "ALL"));
});

pub const REBUILD_PURGE: Operation =
    Operation::ours(Purge, "STREAM.PURGE ALL LAZYFREE", |client, _| {
        rebuild(client, cmd!("STREAM.PURGE", KEY, GROUP, "ALL"));
    });

pub const DESTROY_CROWD: Operation =
    Operation::peer(Reap, "XGROUP DESTROY of them all", DESTROY.run);
pub const REBUILD_REAP: Operation = Operation::ours(Reap, "STREAM.REAP LAZYFREE", |client, _| {
    rebuild(client, cmd!("STREAM.REAP", KEY, GROUP));
});

fn rebuild(client: &mut Client, command: Command) {
    let record = client.run(command.arg("LAZYFREE").arg("WAIT"));
    assert!(
        record["state"] == "done" && record["method"] == "rebuild",
        "{record:?}"
    );
}

pub const XTRIM: Operation = Operation::peer(Trim, "XTRIM MINID", trim_to_position);
pub const TRIM: Operation = Operation::ours(Trim, "STREAM.TRIM", |client, _| {
    job(client, cmd!("STREAM.TRIM", KEY))
});

fn trim_to_position(client: &mut Client, _: u64) {
    let position = call!(client, "XINFO", "GROUPS", KEY)[0]["last-delivered-id"].id();
    call!(
        client,
        "XTRIM",
        KEY,
        "MINID",
        Id::new(position.ms, position.seq + 1)
    );
}
