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
          env:
            - { name: NODE_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
          # It asks the sidecar or, without one, the node's exporter about this pod.
          # Only the exporter's own word counts: a start, or an exporter that is away, passes.
          livenessProbe:
            exec:
              command:
                - sh
                - -c
                - |
                  ask() { curl -sm 2 --noproxy "*" "http://$1:10930/-/workers/alive$2"; }
                  ! { ask 127.0.0.1 "?worker=localhost:30000" || ask "$NODE_IP" "?worker=$POD_IP:30000"; } | grep -qx fail
            initialDelaySeconds: 30
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 2
          resources:
            limits:
              nvidia.com/gpu: 1
