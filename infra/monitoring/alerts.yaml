# Prometheus's alert rules for `lakemirror watch --metrics`. docs/monitoring.md explains each.
groups:
  - name: lakemirror
    rules:
      - alert: LakemirrorDown
        # The only rule that needs the job's name.
        expr: up{job="lakemirror"} == 0 or absent(up{job="lakemirror"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: lakemirror watch does not answer, so no other alert of it can fire.
          next: Check that the process runs. If it does, /healthz says why its state store fails.

      - alert: LakemirrorTableHeld
        expr: lakemirror_table_state{state="held"} == 1
        labels: { severity: critical }
        annotations:
          summary: The source of {{ $labels.table }} lost something without a cause, and its mirror is held.
          next: Stop whatever is deleting, then run lakemirror status.

      - alert: LakemirrorMarginLow
        expr: lakemirror_table_margin_seconds < lakemirror_table_source_retention_seconds / 2
        labels: { severity: critical }
        annotations:
          summary: In about {{ $value | humanizeDuration }} the source of {{ $labels.table }} removes commits that its mirror lacks.
          next: Get the table going, or let the source retain more.

      - alert: LakemirrorTableFailed
        expr: lakemirror_table_state{state="failed"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The passes of {{ $labels.table }} keep failing.
          next: lakemirror status names the cause.

      - alert: LakemirrorTableLagging
        expr: >-
          lakemirror_table_lag_seconds > 900
          unless ignoring (state) lakemirror_table_state{state=~"held|paused|backfilling"}
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The mirror of {{ $labels.table }} is {{ $value | humanizeDuration }} behind.
          next: lakemirror status says what it waits for.

      - alert: LakemirrorTableUnchecked
        expr: >-
          time() - lakemirror_table_last_contact_timestamp_seconds > 3600
          and ignoring (state) lakemirror_table_state{state="in_sync"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The source of {{ $labels.table }} has not been asked for an hour, so its lag is not known.
          next: Give watch a shorter --every, or fewer tables.

      - alert: LakemirrorScrubMended
        expr: >-
          lakemirror_table_last_scrub_mended_objects > 0
          and time() - lakemirror_table_last_scrub_timestamp_seconds < 3600
        labels: { severity: warning }
        annotations:
          summary: A scrub had to mend {{ $value }} objects in the replica of {{ $labels.table }}.
          next: Find what else writes to the mirror.

      - alert: LakemirrorScrubOverdue
        expr: >-
          time() - lakemirror_table_last_scrub_timestamp_seconds > 3 * 86400
          and ignoring (state) lakemirror_table_state{state="in_sync"}
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The replica of {{ $labels.table }} has had no whole scrub for {{ $value | humanizeDuration }}.
          next: Check --scrub-every, or run lakemirror sync --scrub.

      - alert: LakemirrorRequestsFailing
        expr: >-
          sum without (operation) (rate(lakemirror_request_errors_total[10m]))
          / sum without (operation) (rate(lakemirror_requests_total[10m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to storage fail."
          next: Run lakemirror doctor. If the store throttles, lower --concurrency.
