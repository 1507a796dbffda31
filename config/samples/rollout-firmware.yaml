# Updates firmware through each host's BMC, from a pod on another node, and restarts the host the same way.
# It needs config/rollouts/, and a Secret bmc in decant-jobs with BMC_USER and BMC_PASSWORD.
apiVersion: decant.dev/v1
kind: NodeRollout
metadata:
  name: firmware
spec:
  nodeSelector:
    matchLabels: {vendor: example}
  revision: bios-2.4
  reboot: true
  canaries: 2
  soak: 15m
  returnTimeout: 1h
  work:
    # Your own image. It should exit once the BMC has finished the update and has been told to restart the host.
    image: registry.example.com/bmc-tools:1
    command: [update-firmware, --bmc=$(DECANT_NODE).bmc.example.com, --version=$(DECANT_REVISION), --restart]
    envFrom:
      - secretRef: {name: bmc}
    timeout: 90m
