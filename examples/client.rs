//! safestream from the `redis` crate: `cargo run --example client PORT PROTOCOL`, the protocol being 2 or 3.

use std::collections::HashMap;
use std::error::Error;

use redis::{FromRedisValue, Value, cmd};

const KEY: &str = "example";
const DLQ: &str = "{example}:dlq";

/// The crate reads this from a RESP3 map and from RESP2's flat list alike.
type Record = HashMap<String, Value>;
/// The ID, the fields, the delivery count and the previous owner.
type Claimed = (String, Vec<String>, u64, String);

fn field<T: FromRedisValue>(record: &Record, name: &str) -> Result<T, Box<dyn Error>> {
    let value = record.get(name).ok_or("the record lacks a field")?;
    Ok(T::from_redis_value_ref(value)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, port, protocol] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: client PORT PROTOCOL".into());
    };
    let client = redis::Client::open(format!("redis://127.0.0.1:{port}?protocol={protocol}"))?;
    let server = &mut client.get_connection()?;

    // Alice reads three messages and acknowledges none.
    cmd("DEL").arg((KEY, DLQ)).exec(server)?;
    let create = ("CREATE", KEY, "billing", "$", "MKSTREAM");
    cmd("XGROUP").arg(create).exec(server)?;
    for order in 1..=3 {
        cmd("XADD").arg((KEY, order, "order", order)).exec(server)?;
    }
    let read = ("GROUP", "billing", "alice", "STREAMS", KEY, ">");
    cmd("XREADGROUP").arg(read).exec(server)?;

    let group = (KEY, "billing");
    let stats: Record = cmd("STREAM.PENDINGSTATS").arg(group).query(server)?;
    let (pending, oldest): (u64, String) = (field(&stats, "pending")?, field(&stats, "oldest-id")?);
    println!("{pending} pending, the oldest is {oldest}");

    let takeover = (group, "bob", 0, "COUNT", 1);
    let claim: Record = cmd("STREAM.RECLAIM").arg(takeover).query(server)?;
    let entries: Vec<Claimed> = field(&claim, "entries")?;
    let (id, fields, deliveries, owner) = &entries[0];
    let fields = fields.join(" ");
    println!("took {id} ({fields}) from {owner}, delivery {deliveries}");

    let add = ("ADD", KEY, DLQ, "billing", "card-declined", id);
    cmd("STREAM.DLQ").arg(add).exec(server)?;
    let queue: Record = cmd("STREAM.DLQ").arg(("STATS", DLQ)).query(server)?;
    println!("{} dead letter", field::<u64>(&queue, "length")?);

    let job: Record = cmd("STREAM.SAFEDEL").arg((KEY, "WAIT")).query(server)?;
    let (state, dropped): (String, u64) = (field(&job, "state")?, field(&job, "affected")?);
    println!("deletion {state}, {dropped} pending entries dropped");
    Ok(cmd("DEL").arg(DLQ).exec(server)?)
}
