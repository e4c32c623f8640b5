# These work with `safestream exporter`, which names each primary in the label `node` and has times in
# seconds, and with redis_exporter. Replicas hold the same groups, and never see a consumer's empty polls,
# so they raise no alerts about streams. Put the address of your copy of the docs in front of each runbook_url.
groups:
  - name: safestream
    rules:
      # Entries that wait for a backoff or a delay are pending on purpose.
      - alert: StreamPendingHigh
        expr: |
          safestream_group_pending > 100000
          unless safestream_group_pending - safestream_group_delayed <= 100000
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} on {{ $labels.stream }} has {{ $value | humanize }} pending entries"
          runbook_url: docs/runbook.md#pending-messages-pile-up

      # `resets` counts the times that a value fell.
      - alert: StreamPendingOnlyGrows
        expr: |
          safestream_group_pending > 1000
          unless safestream_group_pending - safestream_group_delayed <= 1000
          and delta(safestream_group_pending[15m]) > 0
          and resets(safestream_group_pending[15m]) == 0
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The pending count of {{ $labels.group }} on {{ $labels.stream }} has only grown for an hour"
          runbook_url: docs/runbook.md#pending-messages-pile-up

      # Its lowest point of the last ten minutes is above its highest of half an hour before.
      - alert: StreamBacklogGrowing
        expr: |
          min_over_time(safestream_group_ready[10m]) > max_over_time(safestream_group_ready[10m] offset 30m)
          and safestream_group_ready > 1000
          and deriv(safestream_group_ready[10m]) > 0
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The backlog of {{ $labels.group }} on {{ $labels.stream }} keeps growing, and is at {{ $value | humanize }}"
          runbook_url: docs/runbook.md#an-ordinary-backlog

      - alert: StreamOrphans
        expr: |
          safestream_group_orphans > 0
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} on {{ $labels.stream }} has {{ $value | humanize }} pending entries whose message is gone"
          runbook_url: docs/runbook.md#pending-messages-pile-up

      - alert: StreamJobFailed
        expr: increase(safestream_jobs_failed[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A job has failed on {{ or $labels.node $labels.instance }}"
          runbook_url: docs/runbook.md#a-job-failed

      - alert: StreamModulePanicked
        expr: increase(safestream_panics[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The module has caught a bug of its own on {{ or $labels.node $labels.instance }}"
          runbook_url: docs/runbook.md#the-module-caught-a-bug

      - alert: StreamConsumerDead
        expr: |
          safestream_group_dead_consumers > 0
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A silent consumer holds entries of {{ $labels.group }} on {{ $labels.stream }}"
          runbook_url: docs/runbook.md#a-consumer-has-died

      # The server's total stands in for a group that is new or beyond the cap.
      - alert: StreamDeadLettersArriving
        expr: |
          increase(safestream_group_dead_lettered[10m]) > 0
          or on (job, instance, node) increase(safestream_dead_lettered[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Entries of {{ or $labels.stream \"a stream\" }} are being dead-lettered"
          runbook_url: docs/runbook.md#dead-letters-are-arriving

      # A group has this figure only from its first loss, so the server's total shows that one.
      - alert: StreamUnreadLost
        expr: |
          increase(safestream_group_lost_unread[10m]) > 0
          or on (job, instance, node) increase(safestream_lost_unread[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Entries of {{ or $labels.stream \"a stream\" }} were removed before they had been read"
          runbook_url: docs/runbook.md#a-cap-removes-unread-messages

      # A policy whose group is missing shows only in the server's total.
      - alert: StreamPolicyHeldUp
        expr: |
          safestream_group_held_up == 1
          or on (job, instance, node) safestream_policies_held_up > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A policy of {{ or $labels.stream \"a stream\" }} is not doing all that it should"
          runbook_url: docs/runbook.md#a-policy-is-held-up

      - alert: StreamTemplatesDiffer
        expr: |
          count by (job, cluster_id) (
            count_values by (job, cluster_id) ("digest",
              safestream_templates_digest
              * on (job, instance, node) group_left (cluster_id) count_values by (job, instance, node) ("cluster_id", safestream_cluster_id > 0)
            )
          ) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The shards of a cluster have different templates"
          runbook_url: docs/runbook.md#a-shard-lacks-templates

      # Only a group with a RETRY rule has the figure `due`.
      - alert: StreamRetriesStuck
        expr: |
          safestream_group_stuck > 0
          and safestream_group_due
          unless safestream_group_paused
          unless safestream_group_breaker_open == 1
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The RETRY rule of {{ $labels.group }} on {{ $labels.stream }} is not delivering its stuck entries"
          runbook_url: docs/runbook.md#retries-are-not-being-delivered

      - alert: StreamCapFull
        expr: |
          safestream_group_cap_full == 1
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "MAXPENDING holds back new entries of {{ $labels.group }} on {{ $labels.stream }}"
          runbook_url: docs/runbook.md#the-cap-is-full

      - alert: StreamBreakerOpen
        expr: |
          safestream_group_breaker_open == 1
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Every message of {{ $labels.group }} on {{ $labels.stream }} fails, and the breaker has stopped deliveries"
          runbook_url: docs/runbook.md#the-breaker-is-open

      - alert: StreamBacklogFull
        expr: |
          safestream_group_backlog_full == 1
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.stream }} refuses new messages, because {{ $labels.group }} has reached its MAXBACKLOG"
          runbook_url: docs/runbook.md#the-backlog-is-full

      # The finding lasts an hour, so the server's total tells whether it is still going on.
      - alert: StreamLeaseTooShort
        expr: |
          safestream_group_lease_too_short == 1
          and on (job, instance, node) increase(safestream_late_acknowledgements[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Messages of {{ $labels.group }} on {{ $labels.stream }} outlast their lease, and run twice"
          runbook_url: docs/runbook.md#the-lease-is-too-short

      # One deployment can end a few workers in the middle of a message. A crash loop keeps doing so.
      - alert: StreamWorkersKeepDying
        expr: increase(safestream_group_consumers_disconnected[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Workers of {{ $labels.group }} on {{ $labels.stream }} keep disconnecting with messages in hand"
          runbook_url: docs/runbook.md#workers-keep-disconnecting

      - alert: StreamGroupRecreated
        expr: increase(safestream_groups_recreated[10m]) > 0
        labels:
          severity: info
        annotations:
          summary: "A group was missing on {{ or $labels.node $labels.instance }}, and RECREATE has made it"
          runbook_url: docs/runbook.md#a-group-was-missing

      - alert: StreamHotKey
        expr: |
          safestream_group_hot_key == 1
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "One key holds up the others of {{ $labels.group }} on {{ $labels.stream }}"
          runbook_url: docs/runbook.md#one-key-holds-up-the-others

      - alert: StreamScheduleWaiting
        expr: safestream_schedules_waiting > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Scheduled messages on {{ or $labels.node $labels.instance }} are due, and cannot be added"
          runbook_url: docs/runbook.md#scheduled-messages-are-late

      - alert: StreamCompetingReclaimer
        expr: |
          safestream_group_competing_reclaimer == 1
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A claim loop fights the RETRY rule of {{ $labels.group }} on {{ $labels.stream }}"
          runbook_url: docs/runbook.md#a-claim-loop-fights-the-rule

      - alert: StreamNotRetried
        expr: |
          safestream_group_not_retried == 1
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Nobody retries the failed messages of {{ $labels.group }} on {{ $labels.stream }}"
          runbook_url: docs/runbook.md#failed-messages-are-not-retried

      - alert: StreamGroupAbandoned
        expr: |
          safestream_group_abandoned == 1
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Nobody reads {{ $labels.group }} on {{ $labels.stream }}, and messages wait"
          runbook_url: docs/runbook.md#nobody-reads-a-group

      - alert: StreamDeadLettering
        expr: |
          safestream_group_dead_lettering == 1
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Many messages of {{ $labels.group }} on {{ $labels.stream }} are being dead-lettered"
          runbook_url: docs/runbook.md#an-outage-fills-the-queue

      - alert: StreamUntrimmed
        expr: |
          max without (group) (safestream_group_untrimmed_bytes)
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Nothing trims {{ $labels.stream }}, and a trim would free {{ $value | humanize1024 }}B"
          runbook_url: docs/runbook.md#a-stream-is-never-trimmed

      - alert: StreamTrimBlocked
        expr: |
          safestream_group_trim_blocked_bytes > 32 * 1024 * 1024
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} keeps {{ $value | humanize1024 }}B of {{ $labels.stream }} from being trimmed"
          runbook_url: docs/runbook.md#a-stream-is-never-trimmed

      - alert: StreamCommandLooksMistyped
        expr: increase(safestream_likely_mistakes[10m]) > 0
        labels:
          severity: info
        annotations:
          summary: "A command on {{ or $labels.node $labels.instance }} succeeded but looks mistyped"
          runbook_url: docs/runbook.md#a-command-looks-mistyped

      - alert: StreamKeyWouldStall
        expr: |
          max without (group) (
            (safestream_group_del_stall_estimate_ms or safestream_group_del_stall_estimate_seconds * 1000)
            and safestream_group_del_would_stall == 1
          )
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Freeing {{ $labels.stream }} in one step would stall the server for about {{ $value | printf \"%.0f\" }} ms"
          runbook_url: docs/runbook.md#a-key-would-stall-the-server

      # Replicas count too: for them it is about a full resync.
      - alert: StreamEvictionWouldStall
        expr: |
          max without (group) (
            (safestream_group_del_stall_estimate_ms or safestream_group_del_stall_estimate_seconds * 1000)
            and safestream_group_eviction_would_stall == 1
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The server could free {{ $labels.stream }} by itself, and stall for about {{ $value | printf \"%.0f\" }} ms"
          runbook_url: docs/runbook.md#a-key-would-stall-the-server

      # The finding comes from a sample, so it comes and goes. Gaps of 3 minutes are bridged, and `for` adds those to its 10.
      - alert: StreamSlowRestart
        expr: |
          max_over_time(safestream_group_slow_restart[3m]) == 1
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 13m
        labels:
          severity: warning
        annotations:
          summary: "The pending list of {{ $labels.stream }}/{{ $labels.group }} would slow down a restart or a full resync"
          runbook_url: docs/runbook.md#a-restart-would-be-slow

      - alert: StreamUserUnprotected
        expr: max without (group) (safestream_group_unprotected_users) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} users of {{ $labels.stream }} get past the guard or a rule"
          runbook_url: docs/runbook.md#a-user-is-not-protected

      # The first entry has the ID 0, so only the length shows it; a full log shows only in the ID.
      - alert: RedisSlowCommandLogged
        expr: increase(redis_slowlog_last_id[10m]) > 0 or increase(redis_slowlog_length[10m]) > 0
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} has logged a slow command"
          runbook_url: docs/runbook.md#a-slow-command-was-logged

      # `unless` also covers an exporter that runs without the script, and so has no safestream_up.
      - alert: StreamMetricsMissing
        expr: |
          max by (job, instance) (redis_instance_info{role="master"})
          unless on (job, instance) safestream_up == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The exporter cannot run STREAM.METRICS on {{ $labels.instance }}, so no stream there is watched"
          runbook_url: docs/runbook.md#metrics-are-missing

      - alert: StreamNodeUnavailable
        expr: safestream_up{node!=""} == 0 or up{job="safestream"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "There are no figures from {{ or $labels.node $labels.instance }}, so no stream there is watched"
          runbook_url: docs/runbook.md#metrics-are-missing
