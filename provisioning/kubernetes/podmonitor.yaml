apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sglang-exporter
spec:
  selector:
    matchLabels:
      sglang-exporter: enabled
  podMetricsEndpoints:
    - port: sglx-metrics
      interval: 15s
      honorLabels: true
      relabelings:
        - targetLabel: job
          replacement: sglang-exporter
