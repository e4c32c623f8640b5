// safestream from node-redis: node client.mjs PORT PROTOCOL, the protocol being 2 or 3.

import { createClient } from "redis";

const [KEY, DLQ] = ["example", "{example}:dlq"];
const [port, RESP] = process.argv.slice(2).map(Number);
if (!RESP) throw new Error("usage: node client.mjs PORT PROTOCOL");
const client = await createClient({ socket: { host: "127.0.0.1", port }, RESP }).connect();

// Answers a record, which is a map in RESP3 and a flat list in RESP2.
async function call(...command) {
  const reply = await client.sendCommand(command);
  if (!Array.isArray(reply)) return reply;
  return Object.fromEntries(reply.flatMap((name, i) => (i % 2 ? [] : [[name, reply[i + 1]]])));
}

// Alice reads three messages and acknowledges none.
await client.del([KEY, DLQ]);
await client.xGroupCreate(KEY, "billing", "$", { MKSTREAM: true });
for (const order of ["1", "2", "3"]) await client.xAdd(KEY, order, { order });
await client.xReadGroup("billing", "alice", { key: KEY, id: ">" });

const stats = await call("STREAM.PENDINGSTATS", KEY, "billing");
console.log(`${stats.pending} pending, the oldest is ${stats["oldest-id"]}`);

const claim = await call("STREAM.RECLAIM", KEY, "billing", "bob", "0", "COUNT", "1");
const [id, fields, deliveries, owner] = claim.entries[0];
console.log(`took ${id} (${fields.join(" ")}) from ${owner}, delivery ${deliveries}`);

await client.sendCommand(["STREAM.DLQ", "ADD", KEY, DLQ, "billing", "card-declined", id]);
console.log(`${(await call("STREAM.DLQ", "STATS", DLQ)).length} dead letter`);

const job = await call("STREAM.SAFEDEL", KEY, "WAIT");
console.log(`deletion ${job.state}, ${job.affected} pending entries dropped`);
await client.del(DLQ);
await client.close();
