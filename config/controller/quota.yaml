# GKE admits a pod of a critical priority class only to a namespace that has a quota for that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: decant-critical-pods
  namespace: decant-system
spec:
  # Far above two replicas, since pods that are stuck terminating on lost nodes count too.
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
