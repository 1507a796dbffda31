apiVersion: apps/v1
kind: Deployment
metadata:
  name: decant
  namespace: decant-system
  labels:
    app.kubernetes.io/name: decant
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: decant
  template:
    metadata:
      labels:
        # decant knows its own pods by this label, and evicts them last.
        app.kubernetes.io/name: decant
    spec:
      serviceAccountName: decant
      priorityClassName: system-cluster-critical
      terminationGracePeriodSeconds: 15
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
        - {key: node-role.kubernetes.io/master, effect: NoSchedule}
      # Preferred, not required: on a small cluster an evicted replica must have somewhere to go.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: decant
      # No runAsUser: the image has one, and OpenShift insists on choosing its own.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: decant
          image: decant
          args: [run]
          env:
            - name: DECANT_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: DECANT_LISTEN
              value: 0.0.0.0:8080
            - name: DECANT_LOG_FORMAT
              value: json
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # These values come from docs/reference/performance.md. The limit allows for many drains in a large cluster,
          # or for serving workload clusters.
          resources:
            requests: {cpu: 10m, memory: 48Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
