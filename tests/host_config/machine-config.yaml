# registries.conf without its second mirror.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: rendered-worker
spec:
  config:
    ignition:
      version: 3.4.0
    storage:
      files:
        - path: /etc/containers/registries.conf
          mode: 420
          contents:
            compression: gzip
            source: data:;base64,H4sIAAAAAAAAA23LQQrCMBCF4X1OUbJPPIEnKVkM6bQOTDJxJgF7ey0qiHT5+N836n0A00q4BEPQfAuKG1lXQpuu0+w/c4/4gNIYY5bik3Pz/C0pOZYMnaS+xCm4QGvmf1EspCr6ZxGsn7g2mMOqUsJbHdeFNrQepPLu3RNi5GVxxwAAAA==
