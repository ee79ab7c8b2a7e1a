# Scales one role's workers to what the demand needs. Make one for each role, and change the names.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: sglang-decode
spec:
  scaleTargetRef:
    name: sglang-decode
  minReplicaCount: 1 # with no worker, nothing measures the demand
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 1800 # a start takes minutes, so do not give a worker up soon
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        # KEDA asks from its own namespace, so the name must hold that of your Prometheus.
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # The answer is empty while a worker cannot be modelled, as the sum would be too low.
        query: >-
          sum(sglx_workers_needed{deployment="default", role="decode"})
          unless on ()
          sglx_worker_capacity_unknown{
          deployment="default", role="decode", reason=~"version|no_limits|shape"}
        threshold: "1"
        ignoreNullValues: "false" # an empty answer is an error, and the count of workers stands
