# For `promtool test rules`. Each case lists every alert that fires, so a false one fails it too.
rule_files: [alerts.yaml]
tests:
  - name: without a target, only its absence is reported
    promql_expr_test:
      - expr: &firing sum by (alertname, table) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="LakemirrorDown"}', value: 1 }

  - name: a target that stops answering is reported after five minutes
    interval: 1m
    input_series:
      - { series: 'up{job="lakemirror"}', values: 1x9 0x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="LakemirrorDown"}', value: 1 }

  - name: each state and lag raises its own alert, and a pause or a first copy raises none
    interval: 1m
    input_series:
      - { series: 'up{job="lakemirror"}', values: 1x30 }
      - { series: 'lakemirror_table_state{table="idle", state="in_sync"}', values: 1x30 }
      - { series: 'lakemirror_table_lag_seconds{table="idle"}', values: 0x30 }
      - { series: 'lakemirror_table_state{table="slow", state="behind"}', values: 1x30 }
      - { series: 'lakemirror_table_lag_seconds{table="slow"}', values: 0+60x30 }
      - { series: 'lakemirror_table_state{table="lost", state="held"}', values: 1x30 }
      - { series: 'lakemirror_table_lag_seconds{table="lost"}', values: 0+60x30 }
      - { series: 'lakemirror_table_state{table="resting", state="paused"}', values: 1x30 }
      - { series: 'lakemirror_table_lag_seconds{table="resting"}', values: 0+60x30 }
      - { series: 'lakemirror_table_state{table="new", state="backfilling"}', values: 1x30 }
      - { series: 'lakemirror_table_lag_seconds{table="new"}', values: 86400x30 }
      - { series: 'lakemirror_table_state{table="denied", state="failed"}', values: 1x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="LakemirrorTableHeld", table="lost"}', value: 1 }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="LakemirrorTableHeld", table="lost"}', value: 1 }
          - { labels: '{alertname="LakemirrorTableFailed", table="denied"}', value: 1 }
          - { labels: '{alertname="LakemirrorTableLagging", table="slow"}', value: 1 }

  - name: a margin is low once over half of it is used
    interval: 1m
    input_series:
      - { series: 'up{job="lakemirror"}', values: 1x40 }
      - { series: 'lakemirror_table_margin_seconds{table="t"}', values: 3000-60x40 }
      - { series: 'lakemirror_table_source_retention_seconds{table="t"}', values: 3000x40 }
    alert_rule_test:
      - { alertname: LakemirrorMarginLow, eval_time: 25m, exp_alerts: [] }
      - alertname: LakemirrorMarginLow
        eval_time: 26m
        exp_alerts:
          - exp_labels: { severity: critical, table: t }
            exp_annotations:
              summary: In about 24m 0s the source of t removes commits that its mirror lacks.
              next: Get the table going, or let the source retain more.

  - name: a repair is reported for an hour, and an old scrub or check from then on
    interval: 1m
    input_series:
      - { series: 'up{job="lakemirror"}', values: 1x90 }
      - { series: 'lakemirror_table_state{table="mended", state="in_sync"}', values: 1x90 }
      - { series: 'lakemirror_table_last_contact_timestamp_seconds{table="mended"}', values: 0+60x90 }
      - { series: 'lakemirror_table_last_scrub_timestamp_seconds{table="mended"}', values: 0x90 }
      - { series: 'lakemirror_table_last_scrub_mended_objects{table="mended"}', values: 3x90 }
      - { series: 'lakemirror_table_state{table="forgotten", state="in_sync"}', values: 1x90 }
      - { series: 'lakemirror_table_last_contact_timestamp_seconds{table="forgotten"}', values: 0x90 }
      - { series: 'lakemirror_table_last_scrub_timestamp_seconds{table="forgotten"}', values: -300000x90 }
      - { series: 'lakemirror_table_last_scrub_mended_objects{table="forgotten"}', values: 0x90 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="LakemirrorScrubMended", table="mended"}', value: 1 }
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - { labels: '{alertname="LakemirrorScrubOverdue", table="forgotten"}', value: 1 }
          - { labels: '{alertname="LakemirrorTableUnchecked", table="forgotten"}', value: 1 }

  - name: a few failed requests are normal, and a fifth is not
    interval: 1m
    input_series:
      - { series: 'up{job="lakemirror"}', values: 1x60 }
      - { series: 'lakemirror_requests_total{operation="get"}', values: 0+100x60 }
      - { series: 'lakemirror_request_errors_total{operation="get"}', values: 0+2x30 80+20x29 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m, exp_samples: [] }
      - expr: *firing
        eval_time: 55m
        exp_samples:
          - { labels: '{alertname="LakemirrorRequestsFailing"}', value: 1 }
