// The plainest node-redis loop: read, handle, acknowledge, and go on after an error. Its jobs are those of jobs.py.

import console from "node:console";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "redis";

const { PORT, NAME } = process.env;
const client = await createClient({ url: `redis://127.0.0.1:${PORT}` })
  .on("error", console.error)
  .connect();

async function work() {
  const streams = await client.xReadGroup("workers", NAME, { key: "jobs", id: ">" }, { BLOCK: 0 });
  for (const { id, message } of streams[0].messages) {
    const runs = await client.hIncrBy("runs", message.job, 1);
    if (message.job === "poison" || (await client.exists("outage"))) continue;
    await sleep(message.job === "hang-once" && runs === 1 ? 3_600_000 : 250);
    await client.sAdd("done", message.job);
    await client.xAck("jobs", "workers", id);
  }
}

for (;;) {
  await work().catch((error) => {
    console.error(error);
    return sleep(500);
  });
}
