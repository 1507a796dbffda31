{{- if .Values.monitoring }}
{{- range list "pod-monitor.yaml" "alerts.yaml" }}
{{- $object := $.Files.Get (print "files/monitoring/" .) | replace "decant-system" $.Release.Namespace | fromYaml }}
{{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
---
{{ toYaml $object }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: decant-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    grafana_dashboard: "1"
data:
  decant.json: {{ .Files.Get "files/monitoring/dashboard.json" | toJson }}
{{- end }}
