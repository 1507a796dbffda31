apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-cluster-api
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedrainrules]
    verbs: [list, watch]
  # To tell whether the host of a Machine whose drain is blocked has been deleted already. decant reads only metadata.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: decant-cluster-api
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decant-cluster-api}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
---
# RBAC cannot select Secrets by the pattern CLUSTER-kubeconfig. To limit this role, replace the ClusterRoleBinding with
# a RoleBinding in each namespace that has Clusters.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-kubeconfigs
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: decant-kubeconfigs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decant-kubeconfigs}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
---
# The name of each shard's Lease includes the shard's name, so this role cannot list the Leases by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: decant-cluster-api
  namespace: decant-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: decant-cluster-api
  namespace: decant-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: decant-cluster-api}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
---
# This role is not bound by default. Together with decant-viewer, it lets decant status show Cluster API's Machines.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-cluster-api-viewer
  labels:
    decant.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedrainrules, machines]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [decant-cluster-api]
    verbs: [get]
