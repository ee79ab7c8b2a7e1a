apiVersion: apps/v1
kind: Deployment
metadata:
  name: sglang
  labels:
    sglang-exporter: enabled
spec:
  selector:
    matchLabels:
      app: sglang
  template:
    metadata:
      labels:
        app: sglang
    spec:
      containers:
        - name: sglang
          image: lmsysorg/sglang:v1.0.1
          command: [python3, -m, sglang.launch_server]
          args: [--model-path=Qwen/Qwen3-8B, --host=0.0.0.0, --enable-metrics]
          # Only the exporter's own word counts: a start, or an exporter that is away, passes.
          livenessProbe:
            exec:
              command:
                - sh
                - -c
                - '! curl -sm 3 --noproxy "*" http://127.0.0.1:10930/-/workers/alive | grep -qx fail'
            initialDelaySeconds: 30
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 2
          resources:
            limits:
              nvidia.com/gpu: 1
