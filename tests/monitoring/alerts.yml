# For `promtool test rules`. Instance a is a primary and b its replica. A check with no exp_alerts expects none.
rule_files:
  - ../../monitoring/alerts.yml
evaluation_interval: 1m

tests:
  - name: pending is over 100,000 for ten minutes
    interval: 1m
    input_series:
      - &primary
        series: redis_instance_info{instance="a", role="master"}
        values: 1x120
      - &replica
        series: redis_instance_info{instance="b", role="slave"}
        values: 1x120
      - series: safestream_group_pending{instance="a", stream="s", group="over"}
        values: 100001x20
      - series: safestream_group_pending{instance="b", stream="s", group="over"}
        values: 100001x20
      - series: safestream_group_delayed{instance="a", stream="s", group="over"}
        values: 0x20
      - series: safestream_group_pending{instance="a", stream="s", group="delayed"}
        values: 200000x20
      - series: safestream_group_delayed{instance="a", stream="s", group="delayed"}
        values: 150000x20
      - series: safestream_group_pending{instance="a", stream="s", group="at"}
        values: 100000x20
      - series: safestream_group_pending{instance="a", stream="s", group="burst"}
        values: 200000x5 0x15
    alert_rule_test:
      - alertname: StreamPendingHigh
        eval_time: 9m
      - alertname: StreamPendingHigh
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: over }
            exp_annotations:
              summary: over on s has 100k pending entries
              runbook_url: docs/runbook.md#pending-messages-pile-up

  - name: pending only ever grows
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_pending{instance="a", stream="s", group="grows"}
        values: 2000+10x90
      - series: safestream_group_pending{instance="b", stream="s", group="grows"}
        values: 2000+10x90
      - series: safestream_group_pending{instance="a", stream="s", group="delayed"}
        values: 2000+10x90
      - series: safestream_group_delayed{instance="a", stream="s", group="delayed"}
        values: 1990+10x90
      - series: safestream_group_pending{instance="a", stream="s", group="small"}
        values: 0+1x90
      - series: safestream_group_pending{instance="a", stream="s", group="steady"}
        values: 5000x90
      - series: safestream_group_pending{instance="a", stream="s", group="dipped"}
        values: 2000+10x30 2000+10x60
      - series: safestream_group_pending{instance="a", stream="s", group="stopped"}
        values: 2000+10x20 2200x70
    alert_rule_test:
      - alertname: StreamPendingOnlyGrows
        eval_time: 55m
      - alertname: StreamPendingOnlyGrows
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: grows }
            exp_annotations:
              summary: The pending count of grows on s has only grown for an hour
              runbook_url: docs/runbook.md#pending-messages-pile-up

  - name: a consumer dies
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_dead_consumers{instance="a", stream="s", group="died"}
        values: 1x20
      - series: safestream_group_dead_consumers{instance="a", stream="s", group="restarted"}
        values: 1x4 0x16
      - series: safestream_group_dead_consumers{instance="b", stream="s", group="restarted"}
        values: 1x20
    alert_rule_test:
      - alertname: StreamConsumerDead
        eval_time: 9m
      - alertname: StreamConsumerDead
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: died }
            exp_annotations:
              summary: A silent consumer holds entries of died on s
              runbook_url: docs/runbook.md#a-consumer-has-died

  - name: dead letters arrive
    interval: 1m
    input_series:
      - series: safestream_group_dead_lettered{instance="a", stream="s", group="failing"}
        values: 0x4 3x30
      - series: safestream_group_dead_lettered{instance="a", stream="s", group="recovered"}
        values: 9x35
      - series: safestream_dead_lettered{instance="a"}
        values: 9x4 12x30
      - series: safestream_dead_lettered{instance="capped"}
        values: 0x4 1x30
      - series: safestream_dead_lettered{instance="restarted"}
        values: 50x4 0x30
    alert_rule_test:
      - alertname: StreamDeadLettersArriving
        eval_time: 4m
      - alertname: StreamDeadLettersArriving
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: failing }
            exp_annotations:
              summary: Entries of s are being dead-lettered
              runbook_url: docs/runbook.md#dead-letters-are-arriving
          - exp_labels: { severity: warning, instance: capped }
            exp_annotations:
              summary: Entries of a stream are being dead-lettered
              runbook_url: docs/runbook.md#dead-letters-are-arriving
      - alertname: StreamDeadLettersArriving
        eval_time: 20m

  - name: a key would stall, once for all its groups
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_del_would_stall{instance="a", stream="s", group="g"}
        values: 1x20
      - series: safestream_group_del_stall_estimate_ms{instance="a", stream="s", group="g"}
        values: 650x20
      - series: safestream_group_del_would_stall{instance="a", stream="s", group="h"}
        values: 1x20
      - series: safestream_group_del_stall_estimate_ms{instance="a", stream="s", group="h"}
        values: 650x20
      - series: safestream_group_del_would_stall{instance="b", stream="s", group="g"}
        values: 1x20
      - series: safestream_group_del_stall_estimate_ms{instance="b", stream="s", group="g"}
        values: 650x20
      - series: safestream_group_del_would_stall{instance="a", stream="small", group="g"}
        values: 0x20
      - series: safestream_group_del_stall_estimate_ms{instance="a", stream="small", group="g"}
        values: 2x20
    alert_rule_test:
      - alertname: StreamKeyWouldStall
        eval_time: 9m
      - alertname: StreamKeyWouldStall
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s }
            exp_annotations:
              summary: Freeing s in one step would stall the server for about 650 ms
              runbook_url: docs/runbook.md#a-key-would-stall-the-server

  - name: eviction or a resync would stall
    interval: 1m
    input_series:
      - series: safestream_group_eviction_would_stall{instance="b", stream="s", group="g"}
        values: 1x20
      - series: safestream_group_del_stall_estimate_ms{instance="b", stream="s", group="g"}
        values: 650x20
      - series: safestream_group_del_stall_estimate_ms{instance="a", stream="s", group="g"}
        values: 650x20
    alert_rule_test:
      - alertname: StreamEvictionWouldStall
        eval_time: 9m
      - alertname: StreamEvictionWouldStall
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: b, stream: s }
            exp_annotations:
              summary: The server could free s by itself, and stall for about 650 ms
              runbook_url: docs/runbook.md#a-key-would-stall-the-server

  - name: a restart would be slow
    interval: 1m
    input_series:
      - series: safestream_group_slow_restart{instance="a", stream="s", group="g"}
        values: 1 stale 1 1 stale 1 stale 1 1 stale 1 stale 1 1
      - series: safestream_group_slow_restart{instance="a", stream="s", group="seen-once"}
        values: 1 stale
    alert_rule_test:
      - alertname: StreamSlowRestart
        eval_time: 2m
      - alertname: StreamSlowRestart
        eval_time: 12m
      - alertname: StreamSlowRestart
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: g }
            exp_annotations:
              summary: The pending list of s/g would slow down a restart or a full resync
              runbook_url: docs/runbook.md#a-restart-would-be-slow

  - name: a user lacks a stand-in
    interval: 1m
    input_series:
      - series: safestream_group_unprotected_users{instance="a", stream="s", group="g"}
        values: 2x20
    alert_rule_test:
      - alertname: StreamUserUnprotected
        eval_time: 9m
      - alertname: StreamUserUnprotected
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s }
            exp_annotations:
              summary: 2 users of s get past the guard or a rule
              runbook_url: docs/runbook.md#a-user-is-not-protected

  - name: unread entries are lost
    interval: 1m
    input_series:
      - series: safestream_lost_unread{instance="first"}
        values: 0x4 7x25
      - series: safestream_lost_unread{instance="again"}
        values: 3x4 7x25
      - series: safestream_group_lost_unread{instance="again", stream="s", group="g"}
        values: 3x4 7x25
    alert_rule_test:
      - alertname: StreamUnreadLost
        eval_time: 4m
      - alertname: StreamUnreadLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: first }
            exp_annotations:
              summary: Entries of a stream were removed before they had been read
              runbook_url: docs/runbook.md#a-cap-removes-unread-messages
          - exp_labels: { severity: warning, instance: again, stream: s, group: g }
            exp_annotations:
              summary: Entries of s were removed before they had been read
              runbook_url: docs/runbook.md#a-cap-removes-unread-messages
      - alertname: StreamUnreadLost
        eval_time: 16m

  - name: a policy is held up
    interval: 1m
    input_series:
      - series: safestream_policies_held_up{instance="no-group"}
        values: 1x20
      - series: safestream_policies_held_up{instance="a"}
        values: 1x20
      - series: safestream_group_held_up{instance="a", stream="s", group="g"}
        values: 1x20
      - series: safestream_policies_held_up{instance="well"}
        values: 0x20
    alert_rule_test:
      - alertname: StreamPolicyHeldUp
        eval_time: 4m
      - alertname: StreamPolicyHeldUp
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: no-group }
            exp_annotations:
              summary: A policy of a stream is not doing all that it should
              runbook_url: docs/runbook.md#a-policy-is-held-up
          - exp_labels: { severity: warning, instance: a, stream: s, group: g }
            exp_annotations:
              summary: A policy of s is not doing all that it should
              runbook_url: docs/runbook.md#a-policy-is-held-up

  - name: templates differ within a cluster, and not only between clusters or lone servers
    interval: 1m
    input_series:
      - { series: 'safestream_cluster_id{instance="a"}', values: 1x20 }
      - { series: 'safestream_templates_digest{instance="a"}', values: 5x20 }
      - { series: 'safestream_cluster_id{instance="b"}', values: 1x20 }
      - { series: 'safestream_templates_digest{instance="b"}', values: 0x20 }
      - { series: 'safestream_cluster_id{instance="c"}', values: 2x20 }
      - { series: 'safestream_templates_digest{instance="c"}', values: 6x20 }
      - { series: 'safestream_cluster_id{instance="d"}', values: 2x20 }
      - { series: 'safestream_templates_digest{instance="d"}', values: 6x20 }
      - { series: 'safestream_cluster_id{instance="e"}', values: 0x20 }
      - { series: 'safestream_templates_digest{instance="e"}', values: 7x20 }
      - { series: 'safestream_cluster_id{instance="f"}', values: 0x20 }
      - { series: 'safestream_templates_digest{instance="f"}', values: 8x20 }
    alert_rule_test:
      - alertname: StreamTemplatesDiffer
        eval_time: 9m
      - alertname: StreamTemplatesDiffer
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, cluster_id: "1" }
            exp_annotations:
              summary: The shards of a cluster have different templates
              runbook_url: docs/runbook.md#a-shard-lacks-templates

  - name: a slow command is logged
    interval: 1m
    input_series:
      - series: redis_slowlog_last_id{instance="first"}
        values: 0x30
      - series: redis_slowlog_length{instance="first"}
        values: 0x4 1x25
      - series: redis_slowlog_last_id{instance="full"}
        values: 500x4 501x25
      - series: redis_slowlog_length{instance="full"}
        values: 128x30
      - series: redis_slowlog_last_id{instance="restarted"}
        values: 500x4 0x25
      - series: redis_slowlog_length{instance="restarted"}
        values: 128x4 0x25
    alert_rule_test:
      - alertname: RedisSlowCommandLogged
        eval_time: 4m
      - alertname: RedisSlowCommandLogged
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: info, instance: first }
            exp_annotations:
              summary: first has logged a slow command
              runbook_url: docs/runbook.md#a-slow-command-was-logged
          - exp_labels: { severity: info, instance: full }
            exp_annotations:
              summary: full has logged a slow command
              runbook_url: docs/runbook.md#a-slow-command-was-logged
      - alertname: RedisSlowCommandLogged
        eval_time: 20m

  - name: retries are not delivered
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_stuck{instance="a", stream="s", group="ruled"}
        values: 3x20
      - series: safestream_group_due{instance="a", stream="s", group="ruled"}
        values: 3x20
      - series: safestream_group_stuck{instance="a", stream="s", group="plain"}
        values: 3x20
      - series: safestream_group_stuck{instance="a", stream="s", group="paused"}
        values: 3x20
      - series: safestream_group_due{instance="a", stream="s", group="paused"}
        values: 3x20
      - series: safestream_group_paused{instance="a", stream="s", group="paused"}
        values: 1x20
      - series: safestream_group_stuck{instance="a", stream="s", group="busy"}
        values: 0x20
      - series: safestream_group_due{instance="a", stream="s", group="busy"}
        values: 3x20
    alert_rule_test:
      - alertname: StreamRetriesStuck
        eval_time: 14m
      - alertname: StreamRetriesStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: ruled }
            exp_annotations:
              summary: The RETRY rule of ruled on s is not delivering its stuck entries
              runbook_url: docs/runbook.md#retries-are-not-being-delivered

  - name: the cap stays full
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_cap_full{instance="a", stream="s", group="full"}
        values: 1x20
      - series: safestream_group_cap_full{instance="b", stream="s", group="full"}
        values: 1x20
      - series: safestream_group_cap_full{instance="a", stream="s", group="burst"}
        values: 1x5 0x15
    alert_rule_test:
      - alertname: StreamCapFull
        eval_time: 9m
      - alertname: StreamCapFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: full }
            exp_annotations:
              summary: MAXPENDING holds back new entries of full on s
              runbook_url: docs/runbook.md#the-cap-is-full

  - name: a claim loop goes on
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_competing_reclaimer{instance="a", stream="s", group="loop"}
        values: 1x20
      - series: safestream_group_competing_reclaimer{instance="a", stream="s", group="manual"}
        values: 1x10 0x10
    alert_rule_test:
      - alertname: StreamCompetingReclaimer
        eval_time: 14m
      - alertname: StreamCompetingReclaimer
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: loop }
            exp_annotations:
              summary: A claim loop fights the RETRY rule of loop on s
              runbook_url: docs/runbook.md#a-claim-loop-fights-the-rule

  - name: a primary gives no metrics
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_up{instance="a"}
        values: 1x4 0x20
      - series: safestream_up{instance="b"}
        values: 0x25
    alert_rule_test:
      - alertname: StreamMetricsMissing
        eval_time: 14m
      - alertname: StreamMetricsMissing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The exporter cannot run STREAM.METRICS on a, so no stream there is watched
              runbook_url: docs/runbook.md#metrics-are-missing

  - name: the exporter runs without the script
    interval: 1m
    input_series:
      - *primary
      - *replica
    alert_rule_test:
      - alertname: StreamMetricsMissing
        eval_time: 9m
      - alertname: StreamMetricsMissing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The exporter cannot run STREAM.METRICS on a, so no stream there is watched
              runbook_url: docs/runbook.md#metrics-are-missing

  - name: failed messages are not retried
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_not_retried{instance="a", stream="s", group="g"}
        values: 1x70
      - series: safestream_group_not_retried{instance="b", stream="s", group="g"}
        values: 1x70
    alert_rule_test:
      - alertname: StreamNotRetried
        eval_time: 9m
      - alertname: StreamNotRetried
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: g }
            exp_annotations:
              summary: Nobody retries the failed messages of g on s
              runbook_url: docs/runbook.md#failed-messages-are-not-retried

  - name: nobody reads a group
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_abandoned{instance="a", stream="s", group="g"}
        values: 1x70
      - series: safestream_group_abandoned{instance="b", stream="s", group="g"}
        values: 1x70
    alert_rule_test:
      - alertname: StreamGroupAbandoned
        eval_time: 1m
      - alertname: StreamGroupAbandoned
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: g }
            exp_annotations:
              summary: Nobody reads g on s, and messages wait
              runbook_url: docs/runbook.md#nobody-reads-a-group

  - name: an outage fills the queue
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_dead_lettering{instance="a", stream="s", group="g"}
        values: 1x70
      - series: safestream_group_dead_lettering{instance="b", stream="s", group="g"}
        values: 1x70
    alert_rule_test:
      - alertname: StreamDeadLettering
        eval_time: 0m
      - alertname: StreamDeadLettering
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, stream: s, group: g }
            exp_annotations:
              summary: Many messages of g on s are being dead-lettered
              runbook_url: docs/runbook.md#an-outage-fills-the-queue

  - name: a stream is never trimmed
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_untrimmed_bytes{instance="a", stream="s", group="g"}
        values: 314572800x70
      - series: safestream_group_untrimmed_bytes{instance="b", stream="s", group="g"}
        values: 314572800x70
      - series: safestream_group_untrimmed_bytes{instance="a", stream="s", group="other"}
        values: 314572800x70
    alert_rule_test:
      - alertname: StreamUntrimmed
        eval_time: 59m
      - alertname: StreamUntrimmed
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s }
            exp_annotations:
              summary: Nothing trims s, and a trim would free 300MiB
              runbook_url: docs/runbook.md#a-stream-is-never-trimmed

  - name: a group keeps a stream from being trimmed
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_trim_blocked_bytes{instance="a", stream="s", group="g"}
        values: 314572800x70
      - series: safestream_group_trim_blocked_bytes{instance="b", stream="s", group="g"}
        values: 314572800x70
      - series: safestream_group_trim_blocked_bytes{instance="a", stream="small", group="g"}
        values: 2000000x70
    alert_rule_test:
      - alertname: StreamTrimBlocked
        eval_time: 29m
      - alertname: StreamTrimBlocked
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: g }
            exp_annotations:
              summary: g keeps 300MiB of s from being trimmed
              runbook_url: docs/runbook.md#a-stream-is-never-trimmed

  - name: a command looks mistyped
    interval: 1m
    input_series:
      - series: safestream_likely_mistakes{instance="a"}
        values: 3x4 4x20
    alert_rule_test:
      - alertname: StreamCommandLooksMistyped
        eval_time: 4m
      - alertname: StreamCommandLooksMistyped
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: info, instance: a }
            exp_annotations:
              summary: A command on a succeeded but looks mistyped
              runbook_url: docs/runbook.md#a-command-looks-mistyped
      - alertname: StreamCommandLooksMistyped
        eval_time: 16m

  - name: the breaker stays open, which explains the stuck entries
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_breaker_open{instance="a", stream="s", group="g"}
        values: 1x30
      - series: safestream_group_breaker_open{instance="b", stream="s", group="g"}
        values: 1x30
      - series: safestream_group_breaker_open{instance="a", stream="s", group="brief"}
        values: 1 0x30
      - series: safestream_group_stuck{instance="a", stream="s", group="g"}
        values: 5x30
      - series: safestream_group_due{instance="a", stream="s", group="g"}
        values: 5x30
    alert_rule_test:
      - alertname: StreamBreakerOpen
        eval_time: 1m
      - alertname: StreamBreakerOpen
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, stream: s, group: g }
            exp_annotations:
              summary: Every message of g on s fails, and the breaker has stopped deliveries
              runbook_url: docs/runbook.md#the-breaker-is-open
      - alertname: StreamRetriesStuck
        eval_time: 25m

  - name: the backlog is full
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_backlog_full{instance="a", stream="s", group="g"}
        values: 1x9
      - series: safestream_group_backlog_full{instance="b", stream="s", group="g"}
        values: 1x9
      - series: safestream_group_backlog_full{instance="a", stream="s", group="roomy"}
        values: 0x9
    alert_rule_test:
      - alertname: StreamBacklogFull
        eval_time: 1m
      - alertname: StreamBacklogFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, stream: s, group: g }
            exp_annotations:
              summary: s refuses new messages, because g has reached its MAXBACKLOG
              runbook_url: docs/runbook.md#the-backlog-is-full

  - name: a hot key and a waiting schedule
    interval: 1m
    input_series:
      - *primary
      - *replica
      - series: safestream_group_hot_key{instance="a", stream="s", group="g"}
        values: 1x9
      - series: safestream_group_hot_key{instance="b", stream="s", group="g"}
        values: 1x9
      - series: safestream_schedules_waiting{instance="a"}
        values: 1x3 0x5
    alert_rule_test:
      - alertname: StreamHotKey
        eval_time: 4m
      - alertname: StreamHotKey
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: g }
            exp_annotations:
              summary: One key holds up the others of g on s
              runbook_url: docs/runbook.md#one-key-holds-up-the-others
      - alertname: StreamScheduleWaiting
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Scheduled messages on a are due, and cannot be added
              runbook_url: docs/runbook.md#scheduled-messages-are-late
      - alertname: StreamScheduleWaiting
        eval_time: 5m

  - name: the lease is too short
    interval: 1m
    input_series:
      - series: safestream_group_lease_too_short{instance="a", stream="s", group="g"}
        values: 1x30
      - series: safestream_late_acknowledgements{instance="a"}
        values: 0 1x30
    alert_rule_test:
      - alertname: StreamLeaseTooShort
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: g }
            exp_annotations:
              summary: Messages of g on s outlast their lease, and run twice
              runbook_url: docs/runbook.md#the-lease-is-too-short
      - alertname: StreamLeaseTooShort
        eval_time: 15m

  - name: workers keep disconnecting
    interval: 1m
    input_series:
      - series: safestream_group_consumers_disconnected{instance="a", stream="s", group="g"}
        values: 0+1x30
      - series: safestream_group_consumers_disconnected{instance="a", stream="s", group="deployed"}
        values: 0 9 20x30
    alert_rule_test:
      - alertname: StreamWorkersKeepDying
        eval_time: 10m
      - alertname: StreamWorkersKeepDying
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: g }
            exp_annotations:
              summary: Workers of g on s keep disconnecting with messages in hand
              runbook_url: docs/runbook.md#workers-keep-disconnecting

  - name: a group was recreated
    interval: 1m
    input_series:
      - series: safestream_groups_recreated{instance="a"}
        values: 0x4 1x20
    alert_rule_test:
      - alertname: StreamGroupRecreated
        eval_time: 4m
      - alertname: StreamGroupRecreated
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: info, instance: a }
            exp_annotations:
              summary: A group was missing on a, and RECREATE has made it
              runbook_url: docs/runbook.md#a-group-was-missing

  - name: a backlog keeps growing, under either exporter
    interval: 1m
    input_series:
      - *replica
      - series: safestream_group_ready{instance="e", node="n", stream="s", group="grows"}
        values: 0+100x70
      - series: safestream_group_ready{instance="b", stream="s", group="grows"}
        values: 0+100x70
      - series: safestream_group_ready{instance="e", node="n", stream="s", group="small"}
        values: 0+1x70
      - series: safestream_group_ready{instance="e", node="n", stream="s", group="steady"}
        values: 5000x70
      - series: safestream_group_ready{instance="e", node="n", stream="s", group="drains"}
        values: 0x25 90000-1000x45
    alert_rule_test:
      - alertname: StreamBacklogGrowing
        eval_time: 35m
      - alertname: StreamBacklogGrowing
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, instance: e, node: "n", stream: s, group: grows }
            exp_annotations:
              summary: The backlog of grows on s keeps growing, and is at 4k
              runbook_url: docs/runbook.md#an-ordinary-backlog

  - name: orphans stay
    interval: 1m
    input_series:
      - *replica
      - series: safestream_group_orphans{instance="a", stream="s", group="stay"}
        values: 3x40
      - series: safestream_group_orphans{instance="b", stream="s", group="stay"}
        values: 3x40
      - series: safestream_group_orphans{instance="a", stream="s", group="settled"}
        values: 3x10 0x30
    alert_rule_test:
      - alertname: StreamOrphans
        eval_time: 29m
      - alertname: StreamOrphans
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s, group: stay }
            exp_annotations:
              summary: stay on s has 3 pending entries whose message is gone
              runbook_url: docs/runbook.md#pending-messages-pile-up

  - name: a job fails, and a bug is caught
    interval: 1m
    input_series:
      - series: safestream_jobs_failed{instance="e", node="n"}
        values: 2x5 3x90
      - series: safestream_panics{instance="a"}
        values: 0x5 1x90
    alert_rule_test:
      - alertname: StreamJobFailed
        eval_time: 5m
      - alertname: StreamJobFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, instance: e, node: "n" }
            exp_annotations:
              summary: A job has failed on n
              runbook_url: docs/runbook.md#a-job-failed
      - alertname: StreamJobFailed
        eval_time: 20m
      - alertname: StreamModulePanicked
        eval_time: 5m
      - alertname: StreamModulePanicked
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The module has caught a bug of its own on a
              runbook_url: docs/runbook.md#the-module-caught-a-bug

  - name: one exporter serves several nodes
    interval: 1m
    input_series:
      - series: safestream_up{instance="e", node="down"}
        values: 0x20
      - series: safestream_up{instance="e", node="fine"}
        values: 1x20
      - series: up{job="safestream", instance="gone"}
        values: 0x20
      - series: safestream_cluster_id{instance="e", node="one"}
        values: 7x20
      - series: safestream_cluster_id{instance="e", node="two"}
        values: 7x20
      - series: safestream_templates_digest{instance="e", node="one"}
        values: 1x20
      - series: safestream_templates_digest{instance="e", node="two"}
        values: 2x20
      - series: safestream_group_del_stall_estimate_seconds{instance="e", node="one", stream="s", group="g"}
        values: 0.57x20
      - series: safestream_group_del_would_stall{instance="e", node="one", stream="s", group="g"}
        values: 1x20
    alert_rule_test:
      - alertname: StreamNodeUnavailable
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: e, node: down }
            exp_annotations:
              summary: There are no figures from down, so no stream there is watched
              runbook_url: docs/runbook.md#metrics-are-missing
          - exp_labels: { severity: warning, job: safestream, instance: gone }
            exp_annotations:
              summary: There are no figures from gone, so no stream there is watched
              runbook_url: docs/runbook.md#metrics-are-missing
      - alertname: StreamTemplatesDiffer
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, cluster_id: "7" }
            exp_annotations:
              summary: The shards of a cluster have different templates
              runbook_url: docs/runbook.md#a-shard-lacks-templates
      - alertname: StreamKeyWouldStall
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: e, node: one, stream: s }
            exp_annotations:
              summary: Freeing s in one step would stall the server for about 570 ms
              runbook_url: docs/runbook.md#a-key-would-stall-the-server
