apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: decant
  namespace: decant-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: decant
