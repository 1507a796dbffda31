# With no work step, someone else does the work on each drained node. To have that be a playbook:
#
#   decant rollout start patching -l managed-by=ansible -- ansible-playbook --limit {} docs/examples/patch.yml
#
# The playbook waits for the reboot that it may cause, so the rollout does not ask for one.
apiVersion: decant.dev/v1
kind: NodeRollout
metadata:
  name: patching
spec:
  nodeSelector:
    matchLabels: {managed-by: ansible}
  revision: "2027-01"
  maxParallel: 10%
  maxFailures: 1
