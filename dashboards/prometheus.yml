# For a Prometheus on the head of a cluster that Ray's launcher started. On Kubernetes, use podmonitor.yaml.
# Put Ray's token in a file named ray-token beside this one.
global:
  scrape_interval: 10s  # as often as Ray reports; it forgets a gauge after twice that
  evaluation_interval: 10s

rule_files: [rules.yml, alerts.yml]

scrape_configs:
  - job_name: ray
    authorization: &token
      type: Bearer  # the default, but Prometheus 2.42 leaves it out for discovery
      credentials_file: ray-token
    http_sd_configs:  # the head lists its nodes as they come and go
      - url: http://127.0.0.1:8265/api/prometheus/sd
        refresh_interval: 10s
        authorization: *token
