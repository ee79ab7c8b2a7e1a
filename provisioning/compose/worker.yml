# An SGLang worker that is restarted when the exporter says that it is hung. Put in your own flags.
services:
  sglang:
    image: lmsysorg/sglang:v1.0.1
    command: python3 -m sglang.launch_server --model-path Qwen/Qwen3-8B --port 30000 --enable-metrics
    network_mode: host # the exporter listens on the host's loopback
    ipc: host
    gpus: all
    init: true
    restart: unless-stopped
    # Docker only marks a container as unhealthy, so this check ends the container's processes.
    # It does so only under Docker's own init, and so never among the host's processes.
    healthcheck:
      test: >-
        curl -sm 3 --noproxy "*" "http://127.0.0.1:10930/-/workers/alive?worker=localhost:30000"
        | grep -qx fail || exit 0;
        grep -qx docker-init /proc/1/comm && kill -9 -1; exit 1
      interval: 30s
