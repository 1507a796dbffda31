# Drains wait for every pod that asks Karpenter not to disrupt it, and for the pods of Jobs that ask the cluster
# autoscaler not to evict them. Other pods with the autoscaler's annotation are still evicted. A pod that never finishes
# blocks the drain until the pod's annotation is removed.
apiVersion: decant.dev/v1
kind: DrainPolicy
metadata:
  name: do-not-disrupt
spec:
  rules:
    - annotations: {karpenter.sh/do-not-disrupt: "true"}
      action: WaitCompleted
    - annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
      ownerKinds: [Job]
      action: WaitCompleted
