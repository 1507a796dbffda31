#!/bin/sh
# Removes the etcd member that is named NODE, as kubeadm names them, if every other member is healthy.
# etcdctl takes its endpoints and certificates from ETCDCTL_ENDPOINTS, ETCDCTL_CACERT, ETCDCTL_CERT and ETCDCTL_KEY.
set -eu
node=${1:?usage: $0 NODE}

# Each line is: ID, status, name, peer URLs, client URLs, and whether it is a learner.
members=$(etcdctl member list)
id=$(echo "$members" | NODE=$node awk -F', ' '$3 == ENVIRON["NODE"] {print $1}')
[ -n "$id" ] || { echo "etcd has no member $node, so there is nothing to remove"; exit 0; }

others=$(echo "$members" | grep -v "^$id,") || { echo "$node is the last member of etcd" >&2; exit 1; }
if echo "$others" | grep -v '^[0-9a-f]*, started, ' >&2; then echo "that member has yet to start" >&2; exit 1; fi

# Through the others alone, since this one stops answering as it goes.
ETCDCTL_ENDPOINTS=$(echo "$others" | awk -F', ' '{print $5}' | paste -sd, -)
export ETCDCTL_ENDPOINTS
etcdctl endpoint health
etcdctl member remove "$id"
