apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - worker.yaml # an example: put your own workers here, with its label
  - podmonitor.yaml
  - rules.yaml
  - ../grafana

patches:
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: sglang-exporter=enabled
  - path: sidecar-lws.yaml
    target:
      kind: LeaderWorkerSet
      labelSelector: sglang-exporter=enabled

images:
  - name: sglang-exporter # build the Dockerfile, and name your registry here
    newName: registry.example.com/sglang-exporter
    newTag: 0.2.0
