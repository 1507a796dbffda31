#!/bin/sh
# Reboots the nodes with the labels SELECTOR, one at a time, by running COMMAND NODE for each.
# It stops at the first that does not drain or come back, and leaves that one held.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 SELECTOR COMMAND..." >&2; exit 2; }
nodes=$(kubectl get nodes -l "${1:?the selector is empty}" -o jsonpath='{.items[*].metadata.name}')
shift

# A node still looks Ready for a while after it goes down. Only a new boot ID shows that it has been away.
state() {
  kubectl get node "$1" -o jsonpath='{.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}'
}

for node in ${nodes:?no node matches the selector}; do
  decant drain "$node" --name reboot --reason "rolling reboot"
  before=$(state "$node")
  "$@" "$node"
  deadline=$(($(date +%s) + 900))
  until now=$(state "$node") && [ "${now% *}" != "${before% *}" ] && [ "${now#* }" = True ]; do
    [ "$(date +%s)" -lt "$deadline" ] || { echo "$node is not back after 15 minutes" >&2; exit 1; }
    sleep 2
  done
  decant release "$node" --name reboot
done
