# Upgrades k3s, servers first. For the next version, change it in revision, in expect and in the image's tag.
# It needs config/rollouts/.
apiVersion: decant.dev/v1
kind: NodeRollout
metadata:
  name: k3s
spec:
  nodeSelector:
    matchLabels: {node.kubernetes.io/instance-type: k3s}
  revision: v1.33.5+k3s1
  expect: node.status.nodeInfo.kubeletVersion == 'v1.33.5+k3s1'
  controlPlane: First
  maxParallel: 2
  soak: 2m
  work:
    # It replaces the k3s binary under /host, and stops the running one, which the service manager starts again.
    image: rancher/k3s-upgrade:v1.33.5-k3s1
    host: true
