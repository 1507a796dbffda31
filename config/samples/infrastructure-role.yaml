# Lets a Machine's infrastructureRef name a KubeVirt VirtualMachine, in any namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decant-kubevirt
  labels:
    decant.dev/aggregate-to-infrastructure: "true"
rules:
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [get, list, watch, delete]
