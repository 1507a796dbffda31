#!/bin/sh
# Acts as the owner of the pre-drain hook NAME, or with --pre-terminate of the pre-terminate hook NAME. When a deleted
# Machine is waiting for that hook, the script runs COMMAND NODE and then removes the hook. If COMMAND fails, the hook
# stays and COMMAND is tried again.
set -eu
point=pre-drain
turn='{{if eq (printf "%v" .status.deletionStage) "PreDrainHooks"}}{{$turn = true}}{{end}}'
if [ "${1-}" = --pre-terminate ]; then
  shift
  point=pre-terminate
  turn='{{range .status.conditions}}{{if and (eq .type "Terminable") (eq .reason "HookPresent")}}
    {{- range $machine.status.conditions}}{{if and (eq .type "Drained") (eq .status "True")}}{{$turn = true}}{{end}}{{end}}
  {{- end}}{{end}}'
fi
[ $# -ge 2 ] || { echo "usage: $0 [--pre-terminate] NAME COMMAND..." >&2; exit 2; }
hook="$point.hook.decant.dev/$1"
shift

waiting='{{range .items}}{{$machine := .}}{{$turn := false}}'"$turn"'
  {{- range $key, $_ := .metadata.annotations}}{{if and $turn (eq $key "'"$hook"'")}}
    {{- $machine.metadata.name}} {{$machine.metadata.uid}} {{or $machine.status.nodeRef.name $machine.spec.nodeName ""}}{{"\n"}}
  {{- end}}{{end}}{{end}}'

while true; do
  kubectl get machines.decant.dev -o go-template="$waiting" | while read -r machine uid node; do
    # COMMAND might succeed without doing anything if it were given an empty name.
    [ -n "$node" ] || { echo "Machine $machine names no node, so do the work and remove $hook yourself" >&2; continue; }
    # An undo makes a new Machine of the same name, whose node must be left alone, and whose hook must stay.
    [ "$(kubectl get machines.decant.dev "$machine" -o jsonpath='{.metadata.uid}')" = "$uid" ] || continue
    remove='{"metadata": {"uid": "'"$uid"'", "annotations": {"'"$hook"'": null}}}'
    if "$@" "$node" </dev/null; then kubectl patch machines.decant.dev "$machine" --type=merge -p "$remove" || true; fi
  done || true
  sleep 2
done
