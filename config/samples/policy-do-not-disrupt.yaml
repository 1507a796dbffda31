# Drains wait for the pods that ask Karpenter or the cluster autoscaler to leave them alone. A pod that never finishes
# holds its drain until its annotation is removed.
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
