# Control-plane nodes always go one at a time. This also keeps two in service, so that three never shrink to one.
apiVersion: decant.dev/v1
kind: DrainPolicy
metadata:
  name: control-plane
spec:
  nodeSelector:
    matchExpressions:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  minAvailable: 2
