global:
  # A multiple of the exporter's --poll.interval. Grafana's timeInterval must not be shorter.
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: sglang-exporter
    honor_labels: true # or a target label named host, role or model would replace ours
    static_configs:
      - targets: ["127.0.0.1:10930"] # one for each host
