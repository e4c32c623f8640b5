"""A FastStream subscriber with the library's defaults."""

import asyncio

import jobs
from faststream import FastStream
from faststream.redis import RedisBroker, StreamSub

broker = RedisBroker(jobs.URL)


@broker.subscriber(stream=StreamSub("jobs", group="workers", consumer=jobs.NAME))
async def handle(job: str):
    await jobs.run(job)


asyncio.run(FastStream(broker).run())
