{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ merge (include "labels" . | fromYaml) .Values.podMonitor.labels | toJson }}
spec:
  {{- if eq .Values.mode "daemonset" }}
  selector:
    matchLabels: {{- include "labels" . | nindent 6 }}
  {{- else }}
  namespaceSelector: { any: true }
  selector:
    matchLabels: { sglang-exporter: enabled }
  {{- end }}
  podMetricsEndpoints:
    - port: sglx-metrics
      interval: {{ .Values.podMonitor.interval }}
      honorLabels: true
{{- end }}
{{- if .Values.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ merge (include "labels" . | fromYaml) .Values.rules.labels | toJson }}
spec: {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-{{ base $path | trimSuffix ".json" }}
  labels: {{ merge (include "labels" $ | fromYaml) $.Values.dashboards.labels | toJson }}
data:
  sglx-{{ base $path }}: {{ $.Files.Get $path | fromJson | toJson | toJson }}
{{- end }}
{{- end }}
