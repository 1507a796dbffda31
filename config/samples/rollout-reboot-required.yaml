# Each day between 02:00 and 05:00, this rollout reboots the Debian or Ubuntu nodes that have /var/run/reboot-required.
# It needs config/rollouts/. Every other drain of these nodes also waits for the policy's window, unless the drain is
# urgent.
apiVersion: decant.dev/v1
kind: DrainPolicy
metadata:
  name: nightly
spec:
  nodeSelector:
    matchLabels: {os: debian}
  windows:
    - {start: "02:00", duration: 3h, timeZone: Europe/Berlin}
---
apiVersion: decant.dev/v1
kind: NodeRollout
metadata:
  name: reboot-required
spec:
  nodeSelector:
    matchLabels: {os: debian}
  repeat: 24h
  reboot: true
  prepare:
    image: busybox:1.37
    host: true
    command: [chroot, /host, sh, -c, "test -e /var/run/reboot-required || exit 100"]
  work:
    image: busybox:1.37
    host: true
    command: [chroot, /host, systemctl, reboot]
