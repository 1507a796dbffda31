apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: decant
spec:
  groups:
    - name: decant
      rules:
        - alert: DecantDrainTimedOut
          expr: max by (node) (decant_drain_timed_out) > 0
          labels:
            severity: warning
          annotations:
            summary: "The drain of {{ $labels.node }} is past its timeout. Run: decant status {{ $labels.node }}"
        - alert: DecantDrainNeedsAction
          expr: max by (node) (decant_drain_needs_action) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "A pod blocks the drain of {{ $labels.node }} until someone acts. Run: decant status {{ $labels.node }}"
        - alert: DecantHookHeldLong
          expr: max by (machine, hook) (decant_hook_held_seconds) > 7200
          labels:
            severity: warning
          annotations:
            summary: "A {{ $labels.hook }} hook has held {{ $labels.machine }} for over 2 hours. Run: decant status {{ $labels.machine }}"
        - alert: DecantGateClosed
          expr: max by (policy, gate) (decant_gate_closed) > 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "The gate {{ $labels.gate }} has let no drain start for 30 minutes. Run: kubectl describe drainpolicy {{ $labels.policy }}"
        - alert: DecantRolloutHalted
          expr: max by (rollout) (decant_rollout_halted) > 0
          labels:
            severity: warning
          annotations:
            summary: "Failed nodes have halted the rollout {{ $labels.rollout }}. Run: decant rollout status {{ $labels.rollout }}"
        - alert: DecantRolloutStalled
          expr: max by (rollout) (decant_rollout_stalled_seconds) > 7200
          labels:
            severity: warning
          annotations:
            summary: "The rollout {{ $labels.rollout }} has not moved for 2 hours. Run: decant rollout status {{ $labels.rollout }}"
        - alert: DecantNoLeader
          expr: absent(decant_leader == 1)
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "No decant replica leads, so no drain moves. Run: kubectl -n decant-system logs -l app.kubernetes.io/name=decant"
        - alert: DecantObjectUnreadable
          expr: max by (kind) (decant_undecodable_objects) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "decant cannot read a {{ $labels.kind }}, and leaves it alone. Run: decant status"
