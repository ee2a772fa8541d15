# promtool test rules alerts.test.yaml
#
# Each check lists all that fires, so it also shows what stays quiet.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a stuck record fires once, and on time although the leader changes meanwhile
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="stuck_record", stream="s", group="stuck"}
        values: 1x2 stale
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="b", kind="stuck_record", stream="s", group="stuck"}
        values: _x3 1x7 0x9
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="stuck_record", stream="s", group="retried"}
        values: 1x1 0x20
    promql_expr_test:
      - expr: &firing count by (alertname, stream, group, node, primary) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="RscRecordStuck", stream="s", group="stuck"}'}
      - expr: *firing
        eval_time: 13m
        exp_samples: []
    alert_rule_test:
      - alertname: RscRecordStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: rsc, stream: s, group: stuck, severity: critical}
            exp_annotations:
              summary: Group stuck of s is held up by a record
              runbook: docs/guides/dead-letters.md#skipping

  - name: a group that nobody reads is behind, unless it is paused or has nothing to read
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_group_lag{job="rsc", instance="a", stream="s", group="left"}
        values: 9x9
      - series: redis_stream_coord_group_lag_seconds{job="rsc", instance="a", stream="s", group="left"}
        values: 400x9
      - series: redis_stream_coord_group_paused{job="rsc", instance="a", stream="s", group="left"}
        values: 0x9
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="no_members", stream="s", group="left"}
        values: 1x9
      - series: redis_stream_coord_group_lag{job="rsc", instance="a", stream="s", group="paused"}
        values: 9x9
      - series: redis_stream_coord_group_lag_seconds{job="rsc", instance="a", stream="s", group="paused"}
        values: 400x9
      - series: redis_stream_coord_group_paused{job="rsc", instance="a", stream="s", group="paused"}
        values: 1x9
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="no_members", stream="s", group="paused"}
        values: 1x9
      - series: redis_stream_coord_group_lag{job="rsc", instance="a", stream="s", group="idle"}
        values: 0x9
      - series: redis_stream_coord_group_lag_seconds{job="rsc", instance="a", stream="s", group="idle"}
        values: 0x9
      - series: redis_stream_coord_group_paused{job="rsc", instance="a", stream="s", group="idle"}
        values: 0x9
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="no_members", stream="s", group="idle"}
        values: 1x9
      - series: redis_stream_coord_group_lag{job="rsc", instance="a", stream="s", group="busy"}
        values: 9000x9
      - series: redis_stream_coord_group_lag_seconds{job="rsc", instance="a", stream="s", group="busy"}
        values: 2x9
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="no_members", stream="s", group="busy"}
        values: 0x9
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="RscGroupUnread", stream="s", group="left"}'}
          - {value: 1, labels: '{alertname="RscGroupBehind", stream="s", group="left"}'}

  - name: a key that stays held fires, and a delay, a pause or keys that come and go do not
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_group_held_seconds{job="rsc", instance="a", stream="s", group="failing"}
        values: 301+60x20
      - series: redis_stream_coord_group_held_seconds{job="rsc", instance="a", stream="s", group="passing"}
        values: 20x20
      - series: redis_stream_coord_group_held_seconds{job="rsc", instance="a", stream="s", group="paused"}
        values: 900x20
      - series: redis_stream_coord_group_paused{job="rsc", instance="a", stream="s", group="paused"}
        values: 1x20
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="delayed_record", stream="s", group="delayed"}
        values: 1x20
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="held_keys_full", stream="s", group="full"}
        values: 1x5 0x20
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="idle_members", stream="s", group="idle"}
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {value: 1, labels: '{alertname="RscHeldKeysFull", stream="s", group="full"}'}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {value: 1, labels: '{alertname="RscKeyHeld", stream="s", group="failing"}'}
          - {value: 1, labels: '{alertname="RscMembersIdle", stream="s", group="idle"}'}

  - name: outputs wait
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x20
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="waiting_outputs", stream="s", group="blocked"}
        values: 1x20
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="waiting_outputs", stream="s", group="restarted"}
        values: 1x2 0x20
      - series: redis_stream_coord_group_waiting_outputs{job="rsc", instance="a", stream="s", group="busy"}
        values: 500x20
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="RscOutputsWaiting", stream="s", group="blocked"}'}

  - name: another program reads a packed stream
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_stream_foreign_readers{job="rsc", instance="a", stream="shared"}
        values: 1x9
      - series: redis_stream_coord_stream_foreign_readers{job="rsc", instance="a", stream="ours"}
        values: 0x9
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="RscForeignReader", stream="shared"}'}

  - name: members, invariants and reshards
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="revoke_blocked", stream="s", group="g"}
        values: 1x9
      - series: redis_stream_coord_group_obstacles{job="rsc", instance="a", kind="barrier", stream="s", group="draining"}
        values: 1x9
      - series: redis_stream_coord_invariant_violations{job="rsc", instance="a", stream="s", group="g"}
        values: 0x4 1x4
      - series: redis_stream_coord_reshard_age_seconds{job="rsc", instance="a", stream="s"}
        values: 3300+60x9
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="RscMemberUnresponsive", stream="s", group="g"}'}
          - {value: 1, labels: '{alertname="RscInvariantViolated", stream="s", group="g"}'}
          - {value: 1, labels: '{alertname="RscReshardSlow", stream="s"}'}

  - name: old losses and dead letters are no news from a new leader, and new ones are
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_loss_total{job="rsc", instance="a"}
        values: 2x4 stale
      - series: redis_stream_coord_loss_total{job="rsc", instance="b"}
        values: _x5 2x4 3x99
      - series: redis_stream_coord_group_dead_letters{job="rsc", instance="a", stream="s", group="g"}
        values: 7x4 stale
      - series: redis_stream_coord_group_dead_letters{job="rsc", instance="b", stream="s", group="g"}
        values: _x5 7x4 8x99
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {value: 1, labels: '{alertname="RscRedisLostData"}'}
          - {value: 1, labels: '{alertname="RscNewDeadLetters", stream="s", group="g"}'}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {value: 1, labels: '{alertname="RscRedisLostData"}'}
      - expr: *firing
        eval_time: 75m
        exp_samples: []

  - name: a category has lost events, until it is made again
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_category_lost_buckets{job="rsc", instance="a", stream="bank"}
        values: 0x2 3x89 0x9
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - {value: 1, labels: '{alertname="RscCategoryLostEvents", stream="bank"}'}
      - expr: *firing
        eval_time: 95m
        exp_samples: []

  - name: a loss is found after all nodes were down for hours
    interval: 1m
    input_series:
      - series: redis_stream_coord_loss_total{job="rsc", instance="a"}
        values: 2x9 stale _x180 3x99
    promql_expr_test:
      - expr: count(ALERTS{alertname="RscRedisLostData", alertstate="firing"})
        eval_time: 200m
        exp_samples:
          - {value: 1, labels: '{}'}
      - expr: count(ALERTS{alertname="RscRedisLostData", alertstate="firing"})
        eval_time: 260m
        exp_samples: []

  - name: a node is down, and then the quorum
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_raft_is_leader{job="rsc", instance="a"}
        values: 1x9 0x9
      - series: redis_stream_coord_raft_is_leader{job="rsc", instance="b"}
        values: 0x19
      - series: redis_stream_coord_raft_node_up{job="rsc", instance="a", node="2"}
        values: 1x9 stale
      - series: redis_stream_coord_raft_node_up{job="rsc", instance="a", node="3"}
        values: 0x9 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="RscNodeDown", node="3"}'}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {value: 1, labels: '{alertname="RscNoLeader"}'}

  - name: a rolling restart is calm, and endless elections are not
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_raft_term{job="rsc", instance="a"}
        values: 1 2 3 4x20 5+1x9
      - series: redis_stream_coord_api_request_total{job="rsc", instance="a", status="200"}
        values: 0+600x60
      - series: redis_stream_coord_api_request_total{job="rsc", instance="a", status="503"}
        values: 0+6x23 200+600x36
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {value: 1, labels: '{alertname="RscLeaderUnstable"}'}
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - {value: 1, labels: '{alertname="RscRequestsFailing"}'}

  - name: an outage of Redis is one alert, not one for each stream
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_redis_up{job="rsc", instance="a"}
        values: 0x9 1x19
      - series: redis_stream_coord_redis_up{job="rsc", instance="b"}
        values: 0x29
      - series: redis_stream_coord_stream_failing{job="rsc", instance="a", stream="s"}
        values: 1x29
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {value: 1, labels: '{alertname="RscRedisDown"}'}
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {value: 1, labels: '{alertname="RscStreamFailing", stream="s"}'}

  - name: memory counts against a primary's own limit
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_redis_used_memory_bytes{job="rsc", instance="a", primary="full"}
        values: 90x9
      - series: redis_stream_coord_redis_max_memory_bytes{job="rsc", instance="a", primary="full"}
        values: 100x9
      - series: redis_stream_coord_redis_used_memory_bytes{job="rsc", instance="a", primary="fine"}
        values: 70x9
      - series: redis_stream_coord_redis_max_memory_bytes{job="rsc", instance="a", primary="fine"}
        values: 100x9
      - series: redis_stream_coord_redis_used_memory_bytes{job="rsc", instance="a", primary="unlimited"}
        values: 900x9
      - series: redis_stream_coord_redis_may_evict{job="rsc", instance="a", primary="fine"}
        values: 0x9
      - series: redis_stream_coord_redis_may_evict{job="rsc", instance="a", primary="full"}
        values: 1x9
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="RscRedisMemoryHigh", primary="full"}'}
          - {value: 1, labels: '{alertname="RscRedisMayEvict", primary="full"}'}

  - name: the only replica of one primary dies, and that of another hangs
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_redis_replicas{job="rsc", instance="a", primary="dead"}
        values: 1 0x9
      - series: redis_stream_coord_redis_confirming_replicas{job="rsc", instance="a", primary="dead"}
        values: 1 0x9
      - series: redis_stream_coord_redis_replicas{job="rsc", instance="a", primary="hung"}
        values: 1x10
      - series: redis_stream_coord_redis_confirming_replicas{job="rsc", instance="a", primary="hung"}
        values: 1 0x9
      - series: redis_stream_coord_redis_replicas{job="rsc", instance="a", primary="alone"}
        values: 0x10
      - series: redis_stream_coord_redis_confirming_replicas{job="rsc", instance="a", primary="alone"}
        values: 0x10
      - series: redis_stream_coord_stream_short_of_replicas{job="rsc", instance="a", stream="waits"}
        values: 0 1x9
      - series: redis_stream_coord_stream_short_of_replicas{job="rsc", instance="a", stream="fine"}
        values: 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {value: 1, labels: '{alertname="RscStreamShortOfReplicas", stream="waits"}'}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="RscStreamShortOfReplicas", stream="waits"}'}
          - {value: 1, labels: '{alertname="RscRedisReplicaLost", primary="dead"}'}
          - {value: 1, labels: '{alertname="RscRedisReplicaLost", primary="hung"}'}

  - name: a primary's disk is full
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x200
      - series: redis_stream_coord_redis_refuses_writes{job="rsc", instance="a", primary="full"}
        values: 1x9
      - series: redis_stream_coord_redis_saving_fails{job="rsc", instance="a", primary="full"}
        values: 1x9
      - series: redis_stream_coord_redis_refuses_writes{job="rsc", instance="a", primary="fine"}
        values: 0x9
      - series: redis_stream_coord_redis_saving_fails{job="rsc", instance="a", primary="fine"}
        values: 0x9
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {value: 1, labels: '{alertname="RscRedisRefusesWrites", primary="full"}'}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="RscRedisRefusesWrites", primary="full"}'}
          - {value: 1, labels: '{alertname="RscRedisSavingFails", primary="full"}'}

  - name: one cluster falls silent while another answers
    interval: 1m
    input_series:
      - series: redis_stream_coord_up{job="rsc", instance="a"}
        values: 1x4 stale
      - series: redis_stream_coord_up{job="other", instance="a"}
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {value: 1, labels: '{alertname="RscNoMetrics"}'}

  - name: no cluster has ever answered
    interval: 1m
    input_series:
      - series: up{job="rsc", instance="a"}
        values: 0x9
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {value: 1, labels: '{alertname="RscNoMetrics"}'}
