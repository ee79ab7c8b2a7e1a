# daemonset: one exporter a node finds the SGLang servers in that node's pods.
# sidecar: you add the exporter to each pod, and the chart only monitors those.
mode: daemonset

image:
  repository: "" # build the Dockerfile, push it, and name it here
  tag: "" # the chart's appVersion
imagePullSecrets: []

deployment: default # the `deployment` label
port: 10930 # on the node's own address
args: [] # further flags

# The key of an existing Secret that holds SGLang's API key, and one that holds Apprise URLs.
apiKey: { secret: "", key: api-key }
notify: { secret: "", key: urls }

nodeSelector: {} # such as nvidia.com/gpu.present: "true"
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
runtimeClassName: "" # nvidia, unless that is the nodes' default runtime
# On GKE, which has no such runtime: /home/kubernetes/bin/nvidia. The pod is then privileged.
driverPath: ""
resources:
  requests: { cpu: 20m, memory: 96Mi }
  limits: { memory: 384Mi }
storage:
  size: 256MiB
  hostPath: "" # without one, history and evidence end with the exporter's pod

podMonitor: { enabled: true, interval: 15s, labels: {} }
rules: { enabled: true, labels: {} }
dashboards: { enabled: true, labels: { grafana_dashboard: "1" } }
