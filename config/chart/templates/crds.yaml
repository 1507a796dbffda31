{{- /* Helm upgrades only the CRDs that are templates. Each CRD is kept on an uninstall, because deleting it would delete its objects. */}}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if or (ne $crd.metadata.name "machines.decant.dev") (and $.Values.machineCRD (not $.Values.openshift)) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
