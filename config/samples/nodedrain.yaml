# worker-2 is out of service until this NodeDrain is deleted.
apiVersion: decant.dev/v1
kind: NodeDrain
metadata:
  name: kernel-update
spec:
  nodeName: worker-2
  reason: kernel 6.12
  timeout: 30m
