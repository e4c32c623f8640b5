"""The plainest redis-py loop: read, handle, acknowledge."""

import asyncio
import contextlib

import jobs
import redis

client = redis.Redis(port=jobs.PORT, protocol=2, decode_responses=True)

while True:
    for _, entries in client.xreadgroup("workers", jobs.NAME, {"jobs": ">"}, block=2000):
        for entry_id, fields in entries:
            with contextlib.suppress(jobs.Poison):
                asyncio.run(jobs.run(fields["job"]))
                client.xack("jobs", "workers", entry_id)
