"""What each Python worker does with a job."""

import asyncio
import os

import redis

PORT = int(os.environ["PORT"])
NAME = os.environ["NAME"]
URL = f"redis://127.0.0.1:{PORT}"

books = redis.Redis(port=PORT)


class Poison(Exception):
    """The job cannot succeed: never, or not while the key `outage` is there."""


async def run(job):
    runs = books.hincrby("runs", job, 1)
    if job == "poison" or (job.endswith("-flaky") and runs == 1) or books.exists("outage"):
        raise Poison
    await asyncio.sleep(3600 if job == "hang-once" and runs == 1 else 0.25)
    books.sadd("done", job)
    books.rpush("finished", job)
