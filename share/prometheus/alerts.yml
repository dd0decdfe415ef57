# Alerts on the metrics of pgcdc-lag --prometheus and of the stages; see monitoring.md.
# Each names its section of runbook.md.
groups:
  - name: pgcdc
    rules:
      - alert: PgcdcSlotLost
        expr: pgcdc_slot_state{state=~"lost|missing"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Slot {{ $labels.slot_name }} is {{ $labels.state }}, so its copy gets no changes"
          runbook: Lost slot

      - alert: PgcdcSlotAtRisk
        expr: pgcdc_slot_state{state="at risk"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Slot {{ $labels.slot_name }} is about to be lost, or to fill the disk"
          runbook: Disk filling

      - alert: PgcdcWalRetained
        expr: pgcdc_slot_retained_bytes > 10 * 1024 ^ 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Slot {{ $labels.slot_name }} holds {{ $value | humanize1024 }}B of WAL"
          runbook: Disk filling

      - alert: PgcdcPipelineBehind
        expr: pgcdc_slot_lag_seconds > 15 * 60 or pgcdc_target_heartbeat_age_seconds > 15 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The reader of slot {{ $labels.slot_name }} is {{ $value | humanizeDuration }} behind"
          runbook: Pipeline stopped

      # For a pipeline that cron runs less often than every 5 minutes, raise the limit of its slot.
      - alert: PgcdcPipelineStopped
        expr: pgcdc_slot_downtime_seconds > 5 * 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The pipeline of slot {{ $labels.slot_name }} has been stopped or stalled for {{ $value | humanizeDuration }}"
          runbook: Pipeline stopped

      - alert: PgcdcStageFailed
        expr: pgcdc_stage_phase{phase=~"failed|killed|unresponsive"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stage }} of slot {{ $labels.slot_name }} is in phase {{ $labels.phase }}"
          runbook: Pipeline stopped

      # The --metrics-file of a killed or frozen process keeps its last phase.
      - alert: PgcdcStageSilent
        expr: >-
          time() - pgcdc_stage_report_timestamp_seconds > 5 * 60 and ignoring (phase)
          pgcdc_stage_phase{phase!~"stopped|failed|killed|unresponsive"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stage }} of slot {{ $labels.slot_name }} has stopped reporting"
          runbook: Pipeline stopped

      - alert: PgcdcStageBehind
        expr: pgcdc_stage_lag_seconds > 15 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stage }} of slot {{ $labels.slot_name }} is {{ $value | humanizeDuration }} behind"
          runbook: Pipeline stopped

      - alert: PgcdcStageErrors
        expr: increase(pgcdc_stage_errors_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stage }} of slot {{ $labels.slot_name }} keeps retrying, or stores dead letters"
          runbook: Dead letters

      - alert: PgcdcCopyStalled
        expr: changes(pgcdc_stage_copy_rows[5m]) == 0 and pgcdc_stage_copy_rows
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The copy of table {{ $labels.table }} makes no progress"
          runbook: Pipeline stopped

      - alert: PgcdcSlotAbandoned
        expr: pgcdc_slot_idle_seconds > 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "Nothing has used slot {{ $labels.slot_name }} for a day"
          runbook: Abandoned slot

      # Vacuum cannot freeze the catalogs past it, and writes stop at two thousand million.
      - alert: PgcdcCatalogXminOld
        expr: pgcdc_slot_catalog_xmin_age > 500e6
        labels: {severity: critical}
        annotations:
          summary: "Slot {{ $labels.slot_name }} holds back vacuum of the catalogs"
          runbook: Abandoned slot

      - alert: PgcdcServerUnreadable
        expr: pgcdc_up == 0 or pgcdc_target_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: pgcdc-lag cannot read the source or the target
          runbook: Pipeline stopped

      # A file that is no longer rewritten would go on showing a healthy slot.
      - alert: PgcdcMetricsStale
        expr: time() - pgcdc_report_timestamp_seconds > 10 * 60 or absent(pgcdc_up)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: pgcdc-lag has stopped reporting
          runbook: Setting up
