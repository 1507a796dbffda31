apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: decant
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: decant
  podMetricsEndpoints:
    - port: http
      # The label `node` is the node being drained, not the one that decant runs on.
      honorLabels: true
