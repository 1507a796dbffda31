# This rollout has no work step, so someone else does the work on each drained node. To have a playbook do it, apply
# this file and run the following, with your own inventory:
#
#   decant rollout start patching -l managed-by=ansible -- \
#     ansible-playbook --inventory inventory.ini --extra-vars 'node={} revision=2027-01' docs/examples/patch.yml
#
# Ansible exits 0 when it finds no host to work on, so its exit status proves nothing. The playbook's last task
# therefore labels the Node with the revision, and expect keeps the node cordoned until it has that label.
# For the next round of patches, change the revision here, in expect and in the command.
apiVersion: decant.dev/v1
kind: NodeRollout
metadata:
  name: patching
spec:
  nodeSelector:
    matchLabels: {managed-by: ansible}
  revision: "2027-01"
  expect: >-
    'example.com/patched' in node.metadata.labels && node.metadata.labels['example.com/patched'] == '2027-01'
  # The playbook reboots only the hosts that need it, and waits for them itself.
  reboot: false
  maxParallel: 10%
  maxFailures: 1
