#!/usr/bin/env python3
"""A worker that charges orders from a stream, survives crashes, and never charges one twice.

    python3 worker.py worker-1 --port 6379
    redis-cli XADD orders '*' order 1001 cents 2500

Any number may run, each under a name of its own. It needs Redis 7.0 or later.
"""

import argparse
import time
from typing import Any

import redis

STREAM = "orders"
GROUP = "billing"
# The braces put these keys in the stream's cluster slot.
DEAD_LETTERS = "{orders}:dlq"
REVENUE = "{orders}:revenue"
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


def join_group(client: Any, lease_ms: int) -> None:
    """With the policy, the server retries what a worker leaves, and gives up after 3 attempts."""
    try:
        client.xgroup_create(STREAM, GROUP, id="0", mkstream=True)
    except redis.ResponseError as error:
        if not str(error).startswith("BUSYGROUP"):
            raise
    client.execute_command(
        "STREAM.POLICY", "SET", STREAM, GROUP,
        "RETRY", lease_ms, "BACKOFF", lease_ms, 10 * lease_ms, "BACKLOG", "REPLAY",
        "DLQ", DEAD_LETTERS, "MAXDELIVERIES", 3,
    )


def charge(client: Any, fields: dict[bytes, bytes]) -> None:
    order, cents = fields[b"order"].decode(), int(fields[b"cents"])
    # The order's number, not the entry's ID: a redriven message can get a new ID.
    key = f"{{orders}}:charged:{order}"
    is_first = client.eval(CHARGE_ONCE, 2, key, REVENUE, cents, IDEMPOTENCE_SECONDS)
    print(f"charged {order}" if is_first else f"already charged {order}", flush=True)


def work(client: Any, name: str, receipt_seconds: float) -> None:
    while True:
        for _, entries in client.xreadgroup(GROUP, name, {STREAM: ">"}, count=10, block=1000):
            for entry_id, fields in entries:
                try:
                    charge(client, fields)
                    time.sleep(receipt_seconds)
                except (KeyError, ValueError) as error:
                    # Optional: it saves waiting for the lease, and gives the dead letter a reason.
                    reason = f"{type(error).__name__}: {error}"
                    client.execute_command(
                        "STREAM.NACK", STREAM, GROUP, name, "REASON", reason, "IDS", 1, entry_id
                    )
                else:
                    client.xack(STREAM, GROUP, entry_id)


def main() -> None:
    parser = argparse.ArgumentParser(description="Charges the orders in a stream.")
    parser.add_argument("name", help="this consumer's name")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=6379)
    parser.add_argument("--lease-ms", type=int, default=30_000,
                        help="how long a worker may take over one message")
    parser.add_argument("--receipt-seconds", type=float, default=0,
                        help="stands for the work after a charge: time in which to kill the worker")
    options = parser.parse_args()

    client = redis.Redis(options.host, options.port, protocol=2)
    while True:
        try:
            join_group(client, options.lease_ms)
            work(client, options.name, options.receipt_seconds)
        except (redis.ConnectionError, redis.TimeoutError) as error:
            print(f"waiting for the server: {error}", flush=True)
        except redis.ResponseError as error:
            if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                raise
            print("the stream or the group was deleted; joining again", flush=True)
        time.sleep(1)


if __name__ == "__main__":
    main()
