# Empty until an admin grants a kind: see config/samples/infrastructure-role.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-infrastructure
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        decant.dev/aggregate-to-infrastructure: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: decant-infrastructure
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decant-infrastructure}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
