# Alert rules for Prometheus. Each cluster is one `job`.
#
# The leader alone reports streams and groups, so their series move to another instance at an election, after a gap.
# `max by` counts them once, and `last_over_time` bridges the gap, which would otherwise restart each `for`.
groups:
  - name: rsc-coordinators
    rules:
      - alert: RscNoMetrics
        expr: |
          max by (job) (max_over_time(redis_stream_coord_up[1d])) unless max by (job) (redis_stream_coord_up)
          or absent_over_time(redis_stream_coord_up[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus reaches no coordinator, or its password is refused"
          runbook: docs/guides/runbook.md#check-the-cluster
      - alert: RscNoLeader
        expr: max by (job) (redis_stream_coord_raft_is_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The coordinators have no leader, so the shards of a dead consumer stay unread"
          runbook: docs/guides/runbook.md#lost-quorum
      - alert: RscNodeDown
        expr: min by (job, node) (last_over_time(redis_stream_coord_raft_node_up[1m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} does not answer the leader"
          runbook: docs/guides/runbook.md#replace-a-node
      - alert: RscLeaderUnstable
        expr: max by (job) (changes(redis_stream_coord_raft_term[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "There were {{ $value }} elections in 15 minutes"
          runbook: docs/internals/raft.md#timings
      - alert: RscRequestsFailing
        expr: |
          sum by (job) (rate(redis_stream_coord_api_request_total{status=~"5.."}[5m]))
          / sum by (job) (rate(redis_stream_coord_api_request_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests fail"
          runbook: docs/guides/runbook.md#check-the-cluster
      - alert: RscInvariantViolated
        expr: max by (job, stream, group) (last_over_time(redis_stream_coord_invariant_violations[1m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has an unsound assignment; take a backup and report the bug"
          runbook: docs/guides/runbook.md#backup

  - name: rsc-redis
    rules:
      - alert: RscRedisDown
        expr: max by (job) (redis_stream_coord_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No coordinator reaches every Redis primary"
          runbook: docs/reference/rscctl.md#doctor
      - alert: RscRedisRefusesWrites
        expr: max by (job, primary) (last_over_time(redis_stream_coord_redis_refuses_writes[1m])) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis at {{ $labels.primary }} refuses writes; its disk or its memory may be full"
          runbook: docs/guides/runbook.md#sends-wait
      - alert: RscStreamShortOfReplicas
        expr: max by (job, stream) (last_over_time(redis_stream_coord_stream_short_of_replicas[1m])) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Sends to {{ $labels.stream }} wait for a Redis replica that is down or hangs"
          runbook: docs/guides/runbook.md#sends-wait
      - alert: RscRedisReplicaLost
        expr: |
          max by (job, primary) (last_over_time(redis_stream_coord_redis_confirming_replicas[1m]))
          < max by (job, primary) (max_over_time(redis_stream_coord_redis_replicas[1d]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis at {{ $labels.primary }} has fewer working replicas than it had within the last day"
          runbook: docs/guides/runbook.md#sends-wait
      - alert: RscRedisSavingFails
        expr: max by (job, primary) (last_over_time(redis_stream_coord_redis_saving_fails[1m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis at {{ $labels.primary }} cannot write to its disk"
          runbook: docs/guides/runbook.md#sends-wait
      - alert: RscStreamFailing
        expr: |
          max by (job, stream) (last_over_time(redis_stream_coord_stream_failing[1m])) == 1
          unless on (job) max by (job) (redis_stream_coord_redis_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Redis refuses the leader's work on {{ $labels.stream }}"
          runbook: docs/guides/redis.md#foreign-data-and-wrong-passwords
      - alert: RscForeignReader
        expr: max by (job, stream) (last_over_time(redis_stream_coord_stream_foreign_readers[1m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Another program's Redis group on {{ $labels.stream }} gets packed batches in place of records"
          runbook: docs/guides/packed.md#change-a-streams-format
      # The second half is for a loss that is found after all nodes were down for over an hour.
      - alert: RscRedisLostData
        expr: |
          max by (job) (max_over_time(redis_stream_coord_loss_total[1h]))
          > min by (job) (min_over_time(redis_stream_coord_loss_total[1h]))
          or max by (job) (max_over_time(redis_stream_coord_loss_total[1h]))
          > max by (job) (last_over_time(redis_stream_coord_loss_total[7d] offset 1h))
        labels: {severity: critical}
        annotations:
          summary: "Redis lost data within the last hour"
          runbook: docs/guides/runbook.md#redis-lost-data
      - alert: RscCategoryLostEvents
        expr: max by (job, stream) (last_over_time(redis_stream_coord_category_lost_buckets[1m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Redis lost events of {{ $labels.stream }}, and {{ $value }} of its buckets take no appends"
          runbook: docs/guides/event-store.md#when-redis-loses-events
      - alert: RscRedisMemoryHigh
        expr: |
          max by (job, primary) (last_over_time(redis_stream_coord_redis_used_memory_bytes[1m]))
          / max by (job, primary) (last_over_time(redis_stream_coord_redis_max_memory_bytes[1m])) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis at {{ $labels.primary }} uses {{ $value | humanizePercentage }} of its maxmemory"
          runbook: docs/guides/retention.md#full-memory
      - alert: RscRedisMayEvict
        expr: max by (job, primary) (last_over_time(redis_stream_coord_redis_may_evict[1m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis at {{ $labels.primary }} has a maxmemory-policy that can evict whole shards"
          runbook: docs/reference/rscctl.md#doctor

  - name: rsc-groups
    rules:
      - alert: RscRecordStuck
        expr: max by (job, stream, group) (last_over_time(redis_stream_coord_group_obstacles{kind="stuck_record"}[1m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} is held up by a record"
          runbook: docs/guides/dead-letters.md#skipping
      - alert: RscKeyHeld
        expr: |
          max by (job, stream, group) (last_over_time(redis_stream_coord_group_held_seconds[1m])) > 300
          unless max by (job, stream, group) (last_over_time(redis_stream_coord_group_paused[1m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has held a key for {{ $value | humanizeDuration }}"
          runbook: docs/guides/runbook.md#a-key-is-held
      - alert: RscHeldKeysFull
        expr: max by (job, stream, group) (last_over_time(redis_stream_coord_group_obstacles{kind="held_keys_full"}[1m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} can hold no more, so a failing key now holds up others"
          runbook: docs/guides/runbook.md#a-key-is-held
      - alert: RscOutputsWaiting
        expr: max by (job, stream, group) (last_over_time(redis_stream_coord_group_obstacles{kind="waiting_outputs"}[1m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has outputs that do not reach their stream"
          runbook: docs/guides/runbook.md#outputs-wait
      - alert: RscMembersIdle
        expr: max by (job, stream, group) (last_over_time(redis_stream_coord_group_obstacles{kind="idle_members"}[1m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has a backlog that its idle members cannot share"
          runbook: docs/guides/key-order.md#slices
      - alert: RscMemberUnresponsive
        expr: |
          max by (job, stream, group) (
            last_over_time(redis_stream_coord_group_obstacles{kind=~"silent_member|revoke_blocked"}[1m])
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has a member that is silent or does not give shards up"
          runbook: docs/guides/consumers.md#why-a-group-is-not-moving
      - alert: RscGroupUnread
        expr: |
          max by (job, stream, group) (last_over_time(redis_stream_coord_group_lag[1m])) > 0
          and max by (job, stream, group) (last_over_time(redis_stream_coord_group_obstacles{kind="no_members"}[1m])) > 0
          unless max by (job, stream, group) (last_over_time(redis_stream_coord_group_paused[1m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has records waiting and no member"
          runbook: docs/guides/consumers.md#why-a-group-is-not-moving
      - alert: RscGroupBehind
        expr: |
          max by (job, stream, group) (last_over_time(redis_stream_coord_group_lag_seconds[1m])) > 300
          unless max by (job, stream, group) (last_over_time(redis_stream_coord_group_paused[1m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} is {{ $value | humanizeDuration }} behind"
          runbook: docs/guides/consumers.md#why-a-group-is-not-moving
      - alert: RscNewDeadLetters
        expr: |
          max by (job, stream, group) (last_over_time(redis_stream_coord_group_dead_letters[1m]))
          > min by (job, stream, group) (min_over_time(redis_stream_coord_group_dead_letters[15m]))
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has new dead letters"
          runbook: docs/guides/dead-letters.md#redrive-and-purge
      - alert: RscReshardSlow
        expr: max by (job, stream) (last_over_time(redis_stream_coord_reshard_age_seconds[1m])) > 3600
        labels: {severity: warning}
        annotations:
          summary: "The reshard of {{ $labels.stream }} has lasted over an hour"
          runbook: docs/internals/coordinator.md#reshards
