{{- define "labels" -}}
app.kubernetes.io/name: sglang-exporter
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
