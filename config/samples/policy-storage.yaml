# Storage nodes are drained one zone at a time, and their storage daemons are evicted after the pods that use them.
apiVersion: decant.dev/v1
kind: DrainPolicy
metadata:
  name: storage
spec:
  nodeSelector:
    matchLabels: {pool: storage}
  maxUnavailable: 2
  topologyKey: topology.kubernetes.io/zone
  rules:
    - selector:
        matchLabels: {app: ceph-osd}
      namespaceSelector:
        matchLabels: {team: storage}
      action: Evict
      order: 100
