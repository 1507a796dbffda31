apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-controller
rules:
  # The controller never creates or deletes a Machine. Only config/rollouts/ lets it create NodeRollouts.
  - apiGroups: [decant.dev]
    resources: [machines, noderollouts]
    verbs: [get, list, watch, patch]
  - apiGroups: [decant.dev]
    resources: [nodedrains]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [decant.dev]
    resources: [drainpolicies, repairpolicies]
    verbs: [get, list, watch]
  - apiGroups: [decant.dev]
    resources: [drainpolicies/status, machines/status, nodedrains/status, noderollouts/status, repairpolicies/status]
    verbs: [update]
  - apiGroups: [decant.dev]
    resources: [drainrecords]
    verbs: [get, list, create, patch, delete]
  # These rights are needed without assist too, to clean up after assist has been turned off in the middle of a drain.
  - apiGroups: [decant.dev]
    resources: [assisteddrains]
    verbs: [get, list, create, patch, delete]
  # To tell whether a person deleted an object, or whether an uninstall did so by deleting its CRD.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      [drainpolicies.decant.dev, machines.decant.dev, nodedrains.decant.dev, noderollouts.decant.dev, repairpolicies.decant.dev]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # delete is for onTimeout: DeletePods alone.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch]
  # To hold a drain to the limits of each workload's own rolling update, and for a rollout to tell a workload that has
  # not recovered from one that was scaled down. decant watches only the workloads whose pods it is moving.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  # For the namespaceSelector of a policy's rules.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # To wait for volumes to detach, except for the volumes of pods that are left on the node.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  # For requireFit, and to keep a removal from destroying a local volume.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  # Events about cluster-scoped objects live in the namespace default. A Role there would be moved by kustomize's
  # namespace field.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: decant-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decant-controller}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: decant-leases
  namespace: decant-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [decant-leader, decant-control-plane, decant-notifications]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: decant-leases
  namespace: decant-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: decant-leases}
subjects:
  - {kind: ServiceAccount, name: decant, namespace: decant-system}
