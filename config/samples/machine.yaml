# When this Machine is deleted, decant waits for the backup hook, drains worker-3, waits for the wipe hook, and deletes
# the Node.
apiVersion: decant.dev/v1
kind: Machine
metadata:
  name: worker-3
  annotations:
    pre-drain.hook.decant.dev/backup: backup-operator
spec:
  nodeName: worker-3
  lifecycleHooks:
    preTerminate:
      - {name: WipeDisks, owner: ops}
  drain:
    timeout: 30m
  volumeDetachTimeout: 10m
