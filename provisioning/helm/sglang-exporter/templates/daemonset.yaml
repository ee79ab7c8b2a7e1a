{{- if eq .Values.mode "daemonset" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "labels" . | nindent 8 }}
    spec:
      hostPID: true # servers are found by their processes, and GPUs name the node's PIDs
      hostNetwork: true # it needs the node's name, and its routes to the pods
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false # it never calls Kubernetes
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: exporter
          image: {{ printf "%s:%s" (required "set image.repository to the image that you built" .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args:
            - "--web.listen-address=[$(NODE_IP)]:{{ .Values.port }}"
            - {{ printf "--deployment=%s" .Values.deployment | quote }}
            - --storage.path=/state
            - {{ printf "--storage.size=%s" .Values.storage.size | quote }}
            {{- if .Values.apiKey.secret }}
            - --api-key-file=/secrets/apiKey/value
            {{- end }}
            {{- if .Values.notify.secret }}
            - --notify.url-file=/secrets/notify/value
            {{- end }}
            {{- range .Values.args }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: NODE_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            # It sees every GPU without taking one from the workers.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
          ports:
            - { name: sglx-metrics, containerPort: {{ .Values.port }} }
          livenessProbe:
            tcpSocket: { port: sglx-metrics }
          resources: {{ toJson .Values.resources }}
          securityContext:
            # SGLang's image runs as root. This lets us see what it reads, and its stacks.
            runAsUser: 0
            runAsGroup: 0
            capabilities: { drop: [ALL], add: [SYS_PTRACE] }
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: state, mountPath: /state }
            {{- range $name := list "apiKey" "notify" }}
            {{- if (index $.Values $name).secret }}
            - { name: {{ lower $name }}, mountPath: /secrets/{{ $name }}, readOnly: true }
            {{- end }}
            {{- end }}
      volumes:
        - name: state
          {{- if .Values.storage.hostPath }}
          hostPath: { path: {{ .Values.storage.hostPath | quote }}, type: DirectoryOrCreate }
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- range $name := list "apiKey" "notify" }}
        {{- with index $.Values $name }}
        {{- if .secret }}
        - name: {{ lower $name }}
          secret:
            secretName: {{ .secret | quote }}
            items: [{ key: {{ .key | quote }}, path: value }]
        {{- end }}
        {{- end }}
        {{- end }}
{{- end }}
