apiVersion: 1

providers:
  - name: sglang-exporter
    folder: SGLang
    type: file
    allowUiUpdates: false
    updateIntervalSeconds: 30
    options:
      path: /etc/grafana/provisioning/dashboards
