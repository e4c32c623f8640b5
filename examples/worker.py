#!/usr/bin/env python3
"""A worker that charges orders from a stream, survives crashes, and never charges one twice.

    python3 worker.py worker-1 --port 6379
    redis-cli XADD orders '*' order 1001 cents 2500

Any number may run, each under a name of its own that stays the same across restarts.
"""

import argparse
import signal
import threading
import time

import redis

STREAM = "orders"
GROUP = "billing"
# The braces put these keys in the stream's cluster slot.
DEAD_LETTERS = "{orders}:dlq"
CLAIM_LOG = "{orders}:claims"
REVENUE = "{orders}:revenue"

MAX_DELIVERIES = 3
# A message is idle from the moment it is read, so the whole batch must fit in --idle-ms.
BATCH = 10
# Longer than a message can come back, also by a redrive from the dead-letter queue.
IDEMPOTENCE_SECONDS = 30 * 24 * 3600

# The key and the effect are one step: with two, a crash between them loses or repeats the charge.
# If the effect is in another system, hand it the key instead, as a payment provider's
# idempotency key or a unique column.
CHARGE_ONCE = """
if redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
redis.call('INCRBY', KEYS[2], ARGV[1])
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
return 1
"""


class InvalidOrder(Exception):
    """No retry can help this message."""


def record(reply):
    """A map in RESP3 and a flat list in RESP2. An entry's fields are a flat list in both."""
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2]))


class Worker:
    def __init__(self, client, name, idle_ms, receipt_seconds):
        self.client = client
        self.name = name
        self.idle_ms = idle_ms
        self.receipt_seconds = receipt_seconds
        self.charge_once = client.register_script(CHARGE_ONCE)
        self.cursor = "0-0"

    def join_group(self):
        try:
            self.client.xgroup_create(STREAM, GROUP, id="0", mkstream=True)
        except redis.ResponseError as error:
            if not str(error).startswith("BUSYGROUP"):
                raise

    def take_over(self):
        """Messages that anyone, this worker included, left unacknowledged for too long."""
        reply = record(self.client.execute_command(
            "STREAM.RECLAIM", STREAM, GROUP, self.name, self.idle_ms,
            "CURSOR", self.cursor, "COUNT", BATCH, "BACKOFF", 10 * self.idle_ms,
            "DLQ", DEAD_LETTERS, "MAXDELIVERIES", MAX_DELIVERIES, "LOG", CLAIM_LOG,
        ))
        self.cursor = reply[b"cursor"].decode()
        for entry_id in reply[b"dead-lettered"]:
            report(f"gave up on {entry_id.decode()}")
        return [(entry_id, record(fields)) for entry_id, fields, *_ in reply[b"entries"]]

    def read_new(self):
        # No waiting while take_over has more of the pending list to look at.
        block_ms = min(self.idle_ms, 1000) if self.cursor == "0-0" else None
        streams = self.client.xreadgroup(GROUP, self.name, {STREAM: ">"}, BATCH, block_ms)
        return streams[0][1] if streams else []

    def process(self, entry_id, fields):
        try:
            self.handle(fields)
        except InvalidOrder as error:
            self.client.execute_command(
                "STREAM.DLQ", "ADD", STREAM, DEAD_LETTERS, GROUP, str(error), entry_id
            )
        except Exception as error:
            # It stays pending: take_over retries it, and gives up after MAX_DELIVERIES.
            report(f"failed on {entry_id.decode()}: {error!r}")
        else:
            self.client.xack(STREAM, GROUP, entry_id)

    def handle(self, fields):
        if b"order" not in fields:
            raise InvalidOrder("no-order-number")
        order, cents = fields[b"order"].decode(), int(fields[b"cents"])
        # The order's number, not the entry's ID: a redriven message gets a new ID.
        key = f"{{orders}}:charged:{order}"
        is_first = self.charge_once([key, REVENUE], [cents, IDEMPOTENCE_SECONDS])
        report(f"charged {order}" if is_first else f"already charged {order}")
        time.sleep(self.receipt_seconds)

    def run(self, stopping):
        while not stopping.is_set():
            try:
                self.join_group()
                while not stopping.is_set():
                    for fetch in (self.take_over, self.read_new):
                        for entry_id, fields in fetch():
                            self.process(entry_id, fields)
            except (redis.ConnectionError, redis.TimeoutError) as error:
                report(f"waiting for the server: {error}")
                stopping.wait(1)
            except redis.ResponseError as error:
                if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                    raise
                report("the stream or the group was deleted; joining again")
                stopping.wait(1)


def report(line):
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", help="this consumer's name")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=6379)
    parser.add_argument("--idle-ms", type=int, default=60_000,
                        help="take over a message that is unacknowledged for this long")
    parser.add_argument("--receipt-seconds", type=float, default=0,
                        help="stands for the work after a charge: time in which to kill the worker")
    options = parser.parse_args()

    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    client = redis.Redis(options.host, options.port, protocol=2)
    Worker(client, options.name, options.idle_ms, options.receipt_seconds).run(stopping)


if __name__ == "__main__":
    main()
