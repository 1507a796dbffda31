apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-openshift
rules:
  - apiGroups: [machine.openshift.io]
    resources: [machines]
    verbs: [get, list, watch, patch]
  # To tell whether Surge is enabled.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [decant-surge]
    verbs: [get]
  # For the annotation protocol's progress.
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfignodes]
    verbs: [get]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfignodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: decant-openshift
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decant-openshift}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
---
# Each shard's Lease has that shard's name in its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: decant-openshift
  namespace: decant-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: decant-openshift
  namespace: decant-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: decant-openshift}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
---
# Bound to nobody. With decant-viewer, it lets decant status show these Machines.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-openshift-viewer
  labels:
    decant.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [machine.openshift.io]
    resources: [machines]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [decant-openshift]
    verbs: [get]
