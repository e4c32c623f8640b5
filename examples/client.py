"""safestream from redis-py: python3 client.py PORT PROTOCOL, the protocol being 2 or 3."""

import sys

import redis

KEY, DLQ = "example", "{example}:dlq"
if len(sys.argv) != 3:
    sys.exit(__doc__)
port, protocol = map(int, sys.argv[1:])
client = redis.Redis("127.0.0.1", port, protocol=protocol, decode_responses=True)


def call(*command):
    """Answers a record, which is a map in RESP3 and a flat list in RESP2."""
    reply = client.execute_command(*command)
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2]))


# Alice reads three messages and acknowledges none.
client.delete(KEY, DLQ)
client.xgroup_create(KEY, "billing", mkstream=True)
for order in range(1, 4):
    client.xadd(KEY, {"order": order}, id=order)
client.xreadgroup("billing", "alice", {KEY: ">"})

stats = call("STREAM.PENDINGSTATS", KEY, "billing")
print(f"{stats['pending']} pending, the oldest is {stats['oldest-id']}")

claim = call("STREAM.RECLAIM", KEY, "billing", "bob", 0, "COUNT", 1)
entry_id, fields, deliveries, owner = claim["entries"][0]
print(f"took {entry_id} ({' '.join(fields)}) from {owner}, delivery {deliveries}")

client.execute_command("STREAM.DLQ", "ADD", KEY, DLQ, "billing", "card-declined", entry_id)
print(f"{call('STREAM.DLQ', 'STATS', DLQ)['length']} dead letter")

job = call("STREAM.SAFEDEL", KEY, "WAIT")
print(f"deletion {job['state']}, {job['affected']} pending entries dropped")
client.delete(DLQ)
