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
  # A new boot ID proves only that the host restarted, and a host may fall back to its old firmware when it does.
  verify:
    # This command has to fail unless the BMC reports that the host now runs this version.
    image: registry.example.com/bmc-tools:1
    command: [check-firmware, --bmc=$(DECANT_NODE).bmc.example.com, --version=$(DECANT_REVISION)]
    envFrom:
      - secretRef: {name: bmc}
