# The boards as ConfigMaps, for ../kubernetes. Kustomize reads files only below this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

generatorOptions:
  disableNameSuffixHash: true
  labels:
    grafana_dashboard: "1" # what Grafana's dashboard sidecar looks for

configMapGenerator:
  - { name: sglx-wall, files: [sglx-wall.json=dashboards/wall.json] }
  - { name: sglx-serving, files: [sglx-serving.json=dashboards/serving.json] }
  - { name: sglx-kv, files: [sglx-kv.json=dashboards/kv.json] }
  - { name: sglx-gpus, files: [sglx-gpus.json=dashboards/gpus.json] }
