# A storage node's drain starts only while Rook's Ceph is healthy, and the node is not removed while it has local
# volumes.
apiVersion: decant.dev/v1
kind: DrainPolicy
metadata:
  name: ceph-healthy
spec:
  nodeSelector:
    matchLabels: {pool: storage}
  maxUnavailable: 1
  protectLocalVolumes: true
  gates:
    - name: ceph
      object:
        apiVersion: ceph.rook.io/v1
        kind: CephCluster
        namespace: rook-ceph
        name: rook-ceph
        expression: object.status.ceph.health == 'HEALTH_OK'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-ceph-gate
  labels:
    decant.dev/aggregate-to-gates: "true"
rules:
  - apiGroups: [ceph.rook.io]
    resources: [cephclusters]
    verbs: [get, list]
