#!/bin/sh
# Reboots the nodes with the labels SELECTOR, one at a time, by running COMMAND NODE for each. The script stops at the
# first node that fails, and leaves that node cordoned. If the script is interrupted, run it again: it carries on, or
# says what to do about a node whose command was cut short.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 SELECTOR COMMAND..." >&2; exit 2; }
selector=$1
name=reboot-$(printf %s "$selector" | cksum | cut -d ' ' -f 1)
shift

decant rollout start "$name" -l "$selector" --reboot --return-timeout 15m -- "$@" {}
# With the rollout gone, the next run reboots every node again.
decant rollout cancel "$name"
