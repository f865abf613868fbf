# These need rules.yml.
groups:
  - name: lipray-alerts
    rules:
      - alert: LiprayServerErrors
        expr: |
          sum by (SessionName) (sum_over_time(lipray:serve_requests:rate1m{status=~"5.."}[5m]))
          / sum by (SessionName) (sum_over_time(lipray:serve_requests:rate1m{status=~"200|5.."}[5m])) > 0.02
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail in the server. Read the replicas' logs."

      - alert: LiprayServerBusy
        expr: |
          sum by (SessionName) (sum_over_time(lipray:serve_requests:rate1m{status="429"}[5m]))
          / sum by (SessionName) (sum_over_time(lipray:serve_requests:rate1m{status=~"200|429"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get 429. Allow more replicas, or raise serve.max_requests."

      - alert: LiprayLongQueue
        expr: lipray:serve_queued_seconds:rate1m > 8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} requests wait for the {{ $labels.step }} step. Allow it more replicas."

      - alert: LiprayUncertainAnswers
        # Only past 20 answers. Each sample of a rate stands for 10 s.
        expr: |
          sum by (SessionName, model) (sum_over_time(lipray:serve_requests:rate1m{uncertain="true"}[30m]))
          / sum by (SessionName, model) (sum_over_time(lipray:serve_requests:rate1m{status="200"}[30m])) > 0.5
          and 10 * sum by (SessionName, model) (sum_over_time(lipray:serve_requests:rate1m{status="200"}[30m])) > 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is uncertain of {{ $value | humanizePercentage }} of its answers. If it is new, promote the version before."

      - alert: LiprayClipsRejected
        expr: |
          sum by (SessionName, recipe) (sum_over_time(lipray:extract_clips:rate1m{outcome!~"decoded|reused"}[10m]))
          / sum by (SessionName, recipe) (sum_over_time(lipray:extract_clips:rate1m[10m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Extracting {{ $labels.recipe }} rejects {{ $value | humanizePercentage }} of the clips. The dashboard has the reasons."

      - alert: LiprayTrainingWaitsForData
        expr: max by (SessionName, recipe, trial) (last_over_time(ray_lipray_train_waiting_share[2m])) > 0.3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Training {{ $labels.recipe }} waits for clips {{ $value | humanizePercentage }} of the time. Give its workers more cores."

      - alert: LiprayNoMetrics
        expr: up{job="ray"} == 0 or absent(up{job="ray"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape Ray, so other alerts cannot fire. Check the token and the ports.
