apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        sglang-exporter: enabled
    spec:
      shareProcessNamespace: true # the exporter finds the server by its processes
      volumes:
        - name: sglx-state # outlasts a restart of the exporter's container
          emptyDir: {}
      containers:
        - name: sglang-exporter
          image: sglang-exporter
          args: ["--web.listen-address=:10930", "--storage.path=/state"]
          volumeMounts:
            - { name: sglx-state, mountPath: /state }
          ports:
            - name: sglx-metrics
              containerPort: 10930
          # No readiness probe: the pod must not leave its Service for the sake of its monitor.
          livenessProbe:
            httpGet:
              path: /-/healthy
              port: sglx-metrics
          resources:
            requests: { cpu: 20m, memory: 80Mi }
            limits: { memory: 256Mi }
          securityContext:
            # These let it see what a server reads, and its stacks, whichever user runs that.
            runAsUser: 0
            runAsGroup: 0
            capabilities: { drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH] }
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
