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
            {{- if .Values.driverPath }}
            - { name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64 }
            {{- end }}
          ports:
            - { name: sglx-metrics, containerPort: {{ .Values.port }} }
          livenessProbe:
            tcpSocket: { port: sglx-metrics }
          resources: {{ toJson .Values.resources }}
          securityContext:
            # These let it see what a server reads, and its stacks, whichever user runs that.
            runAsUser: 0
            runAsGroup: 0
            {{- if .Values.driverPath }}
            privileged: true # without NVIDIA's runtime, nothing else opens the GPUs' devices
            {{- else }}
            capabilities: { drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH] }
            allowPrivilegeEscalation: false
            {{- end }}
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: state, mountPath: /state }
            {{- if .Values.driverPath }}
            - { name: driver, mountPath: /usr/local/nvidia, readOnly: true }
            {{- end }}
            {{- range $name := list "apiKey" "notify" }}
            {{- if (index $.Values $name).secret }}
            - { name: {{ lower $name }}, mountPath: /secrets/{{ $name }}, readOnly: true }
            {{- end }}
            {{- end }}
      volumes:
        {{- with .Values.driverPath }}
        - name: driver
          hostPath: { path: {{ . | quote }} }
        {{- end }}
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
