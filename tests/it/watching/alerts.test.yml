# For `promtool test rules`: each alert fires once its cause has lasted, and not before.
rule_files: [../../../connect/prometheus-alerts.yml]
evaluation_interval: 1m

tests:
  - name: causes that begin after 5 minutes, and last
    interval: 1m
    input_series:
      - { series: 'up{job="tailrace", instance="a"}', values: 1x4 0x30 }
      - { series: 'tailrace_healthy{side="sink"}', values: 1x4 0x30 }
      - { series: 'tailrace_table_state{table="t", state="stopped"}', values: _x5 1x30 }
      - { series: 'tailrace_sink_lag_seconds{table="t"}', values: 60x4 1000x30 }
      - { series: 'tailrace_sink_retention_left_seconds{table="t"}', values: 1740x4 800x30 }
      - { series: 'tailrace_source_lag_seconds{table="t"}', values: 1x4 1000x30 }
      - { series: 'tailrace_source_retention_left_seconds{table="t"}', values: 1799x4 800x30 }
      - { series: 'tailrace_source_log_blocked{reason="REPLICATION"}', values: 0x4 1x30 }
    promql_expr_test:
      # For how many minutes each has been firing.
      - expr: sum by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 24m
        exp_samples:
          - { labels: '{alertname="TailraceDown"}', value: 18 }
          - { labels: '{alertname="TailraceTableHeld"}', value: 18 }
          - { labels: '{alertname="TailraceSourceRetentionRunningOut"}', value: 15 }
          - { labels: '{alertname="TailraceKafkaRetentionRunningOut"}', value: 15 }
          - { labels: '{alertname="TailraceUnhealthy"}', value: 10 }
          - { labels: '{alertname="TailraceLagging"}', value: 10 }
          - { labels: '{alertname="TailraceSourceLogBlocked"}', value: 5 }
    alert_rule_test:
      - alertname: TailraceLagging
        eval_time: 24m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: The target is 16m 40s behind }

  - name: a restart, and counters that stay at zero
    interval: 1m
    input_series:
      - { series: 'up{job="tailrace"}', values: 1x4 0 1x30 }
      - { series: 'tailrace_sink_dead_letters_total{table="t"}', values: 0x4 stale 0x30 }
      - { series: 'tailrace_source_dead_letters_total{table="t"}', values: 0x4 stale 0x30 }
      - { series: 'tailrace_sink_ignored_ddl_total{table="t"}', values: 0x4 stale 0x30 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 30m, exp_samples: [] }

  - name: a process that service discovery no longer finds
    interval: 1m
    input_series:
      - { series: 'up{job="tailrace"}', values: 1x4 stale }
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="TailraceAbsent"}', value: 1 }]

  - name: counts from before the first scrape, which are news for an hour
    interval: 1m
    input_series:
      - { series: 'up{job="tailrace"}', values: 1x90 }
      - { series: 'tailrace_sink_dead_letters_total{table="t"}', values: 1x90 }
      - { series: 'tailrace_source_dead_letters_total{table="t"}', values: 1x90 }
      - { series: 'tailrace_sink_ignored_ddl_total{table="t"}', values: 1x90 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 1m, exp_samples: [{ labels: "{}", value: 3 }] }
      - { expr: ALERTS, eval_time: 70m, exp_samples: [] }
