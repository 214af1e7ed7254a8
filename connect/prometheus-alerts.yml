# Name this file under rule_files in prometheus.yml, and scrape every process in a job called "tailrace".
groups:
  - name: tailrace
    rules:
      - alert: TailraceDown
        expr: up{job="tailrace"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Exit code 3 means a schema change. `tailrace status` shows the last report.

      # Service discovery drops a process that has exited, and then there is no `up` series for TailraceDown to match.
      - alert: TailraceAbsent
        expr: absent(up{job="tailrace"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Prometheus finds no process in the job "tailrace"

      - alert: TailraceUnhealthy
        expr: tailrace_healthy == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.side }} on {{ $labels.instance }} has a problem"
          description: /healthz and `tailrace status` give the cause and the remedy.

      - alert: TailraceTableHeld
        expr: tailrace_table_state{state=~"stopped|suspended|stalled"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.table }} is {{ $labels.state }} in the {{ $labels.side }}"
          description: "`tailrace status` gives the cause and the remedy."

      # Keep the limit well above flush_interval.
      - alert: TailraceLagging
        expr: max without (table) (tailrace_sink_lag_seconds) > 900
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The target is {{ $value | humanizeDuration }} behind"

      # Half of the retention is used up, whatever its length.
      - alert: TailraceSourceRetentionRunningOut
        expr: tailrace_source_retention_left_seconds < tailrace_source_lag_seconds
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "SQL Server may drop unread changes of {{ $labels.table }} in {{ $value | humanizeDuration }}"
          description: Get the table going, or raise the retention. Otherwise it will need a reload.

      - alert: TailraceKafkaRetentionRunningOut
        expr: tailrace_sink_retention_left_seconds < tailrace_sink_lag_seconds or tailrace_sink_retention_left_seconds == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Kafka may drop unloaded events of {{ $labels.table }} in {{ $value | humanizeDuration }}"
          description: Get the table going, or raise the topic's retention.ms. Otherwise it will need a reload.

      - alert: TailraceSourceLogBlocked
        expr: tailrace_source_log_blocked == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "SQL Server cannot truncate its transaction log: {{ $labels.reason }}"
          description: It will grow until its disk is full, and then writes fail.

      # increase() does not see what was counted before the first scrape.
      - alert: TailraceDeadLetters
        expr: increase(tailrace_sink_dead_letters_total[1h]) > 0 or (tailrace_sink_dead_letters_total > 0 unless tailrace_sink_dead_letters_total offset 1h)
        labels: { severity: warning }
        annotations:
          summary: "Records in the topic of {{ $labels.table }} went to the dead-letter topic"

      - alert: TailraceRowsLeftOut
        expr: increase(tailrace_source_dead_letters_total[1h]) > 0 or (tailrace_source_dead_letters_total > 0 unless tailrace_source_dead_letters_total offset 1h)
        labels: { severity: warning }
        annotations:
          summary: "The source left out rows of {{ $labels.table }}"
          description: "`tailrace status` names them."

      - alert: TailraceSchemaChangeIgnored
        expr: increase(tailrace_sink_ignored_ddl_total[1h]) > 0 or (tailrace_sink_ignored_ddl_total > 0 unless tailrace_sink_ignored_ddl_total offset 1h)
        labels: { severity: warning }
        annotations:
          summary: "The target of {{ $labels.table }} did not follow a schema change"
