# Prometheus alert rules, for a scrape job named graphtap. docs/deployment.md says how to load them.
groups:
  - name: graphtap
    rules:
      - alert: GraphtapDown
        expr: up{job="graphtap"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."
          description: Start it, or read its log. If it runs, check the token of the scrape job.

      - alert: GraphtapNotReady
        expr: max by (job, instance) (graphtap_ready) == 0
        for: 15m # A first start compiles for some minutes.
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} runs, but serves nothing."
          description: Its log says what it waits for, such as room for its shards.

      - alert: GraphtapDamagedGraphs
        expr: max by (job, instance) (graphtap_damaged_graphs) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has graphs that it cannot read."
          description: "`graphtap list` says why. Put their files back, or upload them again."

      - alert: GraphtapDiskAlmostFull
        expr: min by (job, instance) (graphtap_disk_free_bytes / graphtap_disk_bytes) < 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has less than a tenth of its disk left."
          description: Uploads and changes will be refused. Add disk, or delete, untag or purge.

      - alert: GraphtapCheckpointsFail
        expr: sum by (job, instance) (increase(graphtap_failed_checkpoints_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} could not store a checkpoint."
          description: Its changes are safe, but each start replays more of them. Read its log.

      - alert: GraphtapRequestsFail
        expr: sum by (job, instance) (rate(graphtap_requests_total{status="500"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps failing on requests."
          description: Its log has each failure, under the request's id.

      - alert: GraphtapOverloaded
        expr: >-
          sum by (job, instance) (rate(graphtap_requests_total{status="429"}[5m]))
          / sum by (job, instance) (rate(graphtap_requests_total[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turns away more than a tenth of its requests."
          description: Clients retry, and so train more slowly. Add a replica, or cores and memory.
