# Scales the deployment `billing-worker` with the work of the group `billing` on the stream `orders`, also from zero.
# KEDA's own scaler for streams goes by the server's `lag`, which does not count retries that are due.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing-worker
spec:
  scaleTargetRef:
    name: billing-worker
  minReplicaCount: 0
  # No more than MAXPENDING or THROTTLE can keep busy, since `ready` does not subtract those limits.
  maxReplicaCount: 20
  # A group has no figures before a worker has created it, and past the limit on their number.
  fallback:
    failureThreshold: 3
    replicas: 1
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus:9090
        # Leased entries count too, so that a worker is not stopped in the middle of its messages.
        query: max(safestream_group_ready{stream="orders", group="billing"}) + (max(safestream_group_leased{stream="orders", group="billing"}) or vector(0))
        # One worker for this many entries.
        threshold: "100"
        # With no figures, the fallback applies, and not zero.
        ignoreNullValues: "false"
