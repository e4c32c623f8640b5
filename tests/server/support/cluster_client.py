"""Sends each argument after the port as a command through redis-py's cluster client.

It fails if a command is refused, or is first sent to the wrong node.
"""

import sys

from redis.cluster import RedisCluster

cluster = RedisCluster(host="127.0.0.1", port=int(sys.argv[1]))
for line in sys.argv[2:]:
    print(line, cluster.execute_command(*line.split()))
for node in cluster.get_primaries():
    errors = cluster.get_redis_connection(node).info("errorstats")
    assert "errorstat_MOVED" not in errors, errors
