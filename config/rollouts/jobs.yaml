apiVersion: v1
kind: Namespace
metadata:
  name: decant-jobs
  labels:
    # For steps with host: true.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: decant-rollouts
  namespace: decant-jobs
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: decant-rollouts
  namespace: decant-jobs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: decant-rollouts}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
