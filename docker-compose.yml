# The exporter, Prometheus and Grafana, on http://127.0.0.1:3000. See docs/installing.md.
#
# All three share the host's network and listen on loopback. That lets the exporter reach servers
# that listen there, and lets the provisioning files be the same as without Docker.
name: sglang-exporter

x-service: &service
  network_mode: host
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  exporter:
    <<: *service
    build: .
    image: sglang-exporter:local
    pull_policy: build
    command: ${EXPORTER_ARGS:-}
    read_only: true
    environment:
      STATE_DIRECTORY: /var/lib/sglang-exporter
    volumes:
      - exporter:/var/lib/sglang-exporter
    # To find SGLang's processes and to see what they read, whoever owns them.
    pid: host
    cgroup: host
    user: "0:0"
    cap_add: [SYS_PTRACE, DAC_READ_SEARCH]
    security_opt: [no-new-privileges:true, apparmor=unconfined]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.13.1
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=${RETENTION:-30d}
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./provisioning/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:13.2.3
    environment:
      GF_SERVER_HTTP_ADDR: ${GRAFANA_ADDRESS:-127.0.0.1}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/wall.json
      # Anyone who can reach it may look. There is no account, so there is no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      # The Prometheus data source is a bundled plug-in, which would be updated at every start.
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    volumes:
      - ./provisioning/grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana

volumes:
  exporter:
  prometheus:
  grafana:
