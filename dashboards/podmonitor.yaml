# For the Prometheus Operator. Apply it in the namespace of the Ray pods.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: lipray
spec:
  selector:
    matchLabels: {ray.io/is-ray-node: "yes"}
  podMetricsEndpoints:
    - port: metrics
      interval: 10s  # as often as Ray reports; it forgets a gauge after twice that
      authorization:
        credentials: {name: lipray, key: auth_token}  # the Secret is named as the cluster config is
      relabelings:
        - {targetLabel: job, replacement: ray}
