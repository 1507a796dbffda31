# decant always drains control-plane nodes one at a time. This policy also keeps two of them in service, so that a
# control plane of three never shrinks to one.
apiVersion: decant.dev/v1
kind: DrainPolicy
metadata:
  name: control-plane
spec:
  nodeSelector:
    matchExpressions:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  minAvailable: 2
