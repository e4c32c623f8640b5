"""A taskiq broker with the library's defaults, for `taskiq worker`."""

import os

import jobs
from taskiq_redis import RedisStreamBroker

broker = RedisStreamBroker(jobs.URL, queue_name="jobs", consumer_group_name="workers")


@broker.task("run")
async def run(job):
    try:
        await jobs.run(job)
    except jobs.Poison:
        # taskiq acknowledges a task that raises. Its poison is one that kills the process.
        os._exit(1)
