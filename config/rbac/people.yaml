# The roles in this file are for people, and are not bound by default. Bind them with ClusterRoleBindings.
#
# This role allows decant status, decant plan, decant check and decant history.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-viewer
  labels:
    decant.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [decant.dev]
    resources: [assisteddrains, drainpolicies, drainrecords, machines, nodedrains, noderollouts, repairpolicies]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [decant-leader]
    verbs: [get]
  # To tell whether the API server can reach assist's webhook.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [decant-assist]
    verbs: [get]
  # These bindings tell which optional permissions the controller has.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [decant-controller, decant-surge, decant-assist, decant-repair-steps]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, services, persistentvolumeclaims, persistentvolumes]
    verbs: [get, list]
  # For decant status --watch.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  # To tell whether an eviction would fail a Job.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list]
  # To tell whether an autoscaler may add nodes.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
---
# This role allows adding and removing hooks. RBAC cannot limit a patch to hooks, so the role also allows any other edit
# of a Machine.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-hook-owner
rules:
  - apiGroups: [decant.dev]
    resources: [machines]
    verbs: [get, list, watch, patch]
---
# This role allows everything that decant-viewer does, and also draining and removing any node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-operator
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        decant.dev/aggregate-to-operator: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-operator-writes
  labels:
    decant.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [decant.dev]
    resources: [drainpolicies, machines, nodedrains]
    verbs: [create, update, patch, delete]
---
# This role allows decant rollout and decant repair. With config/rollouts/ installed, whoever can write a NodeRollout or
# a RepairPolicy is root on every node, so these permissions are not part of decant-operator.
# Bind this role together with decant-viewer.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-rollout-operator
rules:
  - apiGroups: [decant.dev]
    resources: [noderollouts, repairpolicies]
    verbs: [create, update, patch, delete]
  # To report work that is done by a command, and to retry or release a repair.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
