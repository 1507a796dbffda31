# Empty until an admin grants a kind: see config/samples/policy-ceph-healthy.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-gates
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        decant.dev/aggregate-to-gates: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: decant-gates
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decant-gates}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
