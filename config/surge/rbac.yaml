apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: decant-surge
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decant-surge}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
