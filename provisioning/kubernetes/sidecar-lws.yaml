# The sidecar for a LeaderWorkerSet's leader and followers. Custom kinds take only a patch by path.
# Both templates must have some label already. Without a leaderTemplate, delete the last three entries.
- op: add
  path: /spec/leaderWorkerTemplate/workerTemplate/spec/containers/-
  value: &exporter
    name: sglang-exporter
    image: sglang-exporter
    args: ["--web.listen-address=:10930", "--storage.size=0"]
    ports: [{ name: sglx-metrics, containerPort: 10930 }]
    resources:
      requests: { cpu: 20m, memory: 80Mi }
      limits: { memory: 256Mi }
    securityContext:
      runAsUser: 0
      capabilities: { drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH] }
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
- { op: add, path: /spec/leaderWorkerTemplate/workerTemplate/spec/shareProcessNamespace, value: true }
- { op: add, path: /spec/leaderWorkerTemplate/workerTemplate/metadata/labels/sglang-exporter, value: enabled }
- { op: add, path: /spec/leaderWorkerTemplate/leaderTemplate/spec/containers/-, value: *exporter }
- { op: add, path: /spec/leaderWorkerTemplate/leaderTemplate/spec/shareProcessNamespace, value: true }
- { op: add, path: /spec/leaderWorkerTemplate/leaderTemplate/metadata/labels/sglang-exporter, value: enabled }
