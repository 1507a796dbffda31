#!/bin/sh
# Removes the etcd member that is named NODE, as kubeadm names them, if every other member is healthy.
# It fails if no member has that name.
# etcdctl takes its endpoints and certificates from ETCDCTL_ENDPOINTS, ETCDCTL_CACERT, ETCDCTL_CERT and ETCDCTL_KEY.
set -eu
node=${1:?usage: $0 NODE}

# Each line is: ID, status, name, peer URLs, client URLs, and whether it is a learner.
members=$(etcdctl member list)
id=$(echo "$members" | NODE=$node awk -F', ' '$3 == ENVIRON["NODE"] {print $1}')
# The node's member may have another name, or these may be another cluster's endpoints. Success would then let the host
# be deleted while etcd still counts on its vote, so a person has to look.
if [ -z "$id" ]; then
  echo "etcd has no member named $node, so nothing was removed. Its members are:" >&2
  echo "$members" >&2
  echo "Once you are sure that none of them runs on $node, remove the Machine's hook yourself." >&2
  exit 1
fi

others=$(echo "$members" | grep -v "^$id,") || { echo "$node is the last member of etcd" >&2; exit 1; }
if echo "$others" | grep -v '^[0-9a-f]*, started, ' >&2; then echo "that member has yet to start" >&2; exit 1; fi

# Only the other members are used as endpoints, because this member stops answering when it is removed.
ETCDCTL_ENDPOINTS=$(echo "$others" | awk -F', ' '{print $5}' | paste -sd, -)
export ETCDCTL_ENDPOINTS
etcdctl endpoint health
etcdctl member remove "$id"
