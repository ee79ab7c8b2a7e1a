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
          resources:
            limits:
              nvidia.com/gpu: 1
