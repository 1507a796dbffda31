#!/bin/sh
# Owns the pre-drain hook NAME: runs COMMAND NODE for each deleted Machine that has it, then removes the hook.
# If COMMAND fails the hook stays, and it is tried again.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 NAME COMMAND..." >&2; exit 2; }
hook="pre-drain.hook.decant.dev/$1"
shift

waiting='{{range .items}}{{if eq (printf "%v" .status.deletionStage) "PreDrainHooks"}}{{$machine := .}}
  {{- range $key, $_ := .metadata.annotations}}{{if eq $key "'"$hook"'"}}
    {{- $machine.metadata.name}} {{$machine.status.nodeRef.name}}{{"\n"}}
  {{- end}}{{end}}{{end}}{{end}}'

while true; do
  kubectl get machines.decant.dev -o go-template="$waiting" | while read -r machine node; do
    if "$@" "$node" </dev/null; then kubectl annotate machines.decant.dev "$machine" "$hook-"; fi
  done || true
  sleep 2
done
