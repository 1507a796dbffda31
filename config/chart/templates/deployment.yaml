{{- $deployment := .Files.Get "files/controller/deployment.yaml" | fromYaml }}
{{- $pod := $deployment.spec.template.spec }}
{{- $container := first $pod.containers }}
{{- $_ := set $deployment.metadata "namespace" .Release.Namespace }}
{{- $_ = set $deployment.spec "replicas" .Values.replicas }}
{{- $_ = set $pod "tolerations" (concat $pod.tolerations .Values.tolerations) }}
{{- $_ = mergeOverwrite $pod.nodeSelector .Values.nodeSelector }}
{{- with .Values.imagePullSecrets }}{{ $_ = set $pod "imagePullSecrets" . }}{{ end }}
{{- $_ = mergeOverwrite $pod.affinity (.Values.affinity | default dict) }}
{{- /* An upgrade with --reuse-values has no value for the priority class, and has to keep the default. */}}
{{- if hasKey .Values "priorityClassName" }}{{ $_ = set $pod "priorityClassName" .Values.priorityClassName }}{{ end }}
{{- with .Values.extraVolumes }}{{ $_ = set $pod "volumes" . }}{{ end }}
{{- with .Values.extraVolumeMounts }}{{ $_ = set $container "volumeMounts" . }}{{ end }}
{{- $notifications := .Values.notifications | default dict }}
{{- with $notifications.secretName }}
{{- $secret := dict "secretName" . "items" (list (dict "key" ($notifications.secretKey | default "url") "path" "url")) }}
{{- $_ = set $pod "volumes" (append ($pod.volumes | default list) (dict "name" "decant-notifications" "secret" $secret)) }}
{{- $mount := dict "name" "decant-notifications" "mountPath" "/etc/decant/notifications" "readOnly" true }}
{{- $_ = set $container "volumeMounts" (append ($container.volumeMounts | default list) $mount) }}
{{- $_ = set $container "args" (append $container.args "--notify-url-file=/etc/decant/notifications/url") }}
{{- end }}
{{- $podMetadata := $deployment.spec.template.metadata }}
{{- /* merge keeps the default label, which the Deployment's selector needs. */}}
{{- $_ = merge $podMetadata.labels (.Values.podLabels | default dict) }}
{{- with .Values.podAnnotations }}{{ $_ = set $podMetadata "annotations" . }}{{ end }}
{{- $_ = set $container "image" .Values.image }}
{{- if .Values.assist }}
{{- range .Files.Get "files/assist/container.yaml" | fromYamlArray }}
{{- $list := .path | dir | base }}
{{- $_ = set $container $list (append (get $container $list) .value) }}
{{- end }}
{{- end }}
{{- $_ = set $container "args" (concat $container.args .Values.args) }}
{{- $_ = mergeOverwrite $container.resources .Values.resources }}
{{- with list (ternary "cluster-api" "" .Values.clusterAPI) (ternary "openshift" "" .Values.openshift) | compact }}
{{- $_ = set $container "env" (append $container.env (dict "name" "DECANT_SERVE_MACHINES" "value" (join "," .))) }}
{{- end }}
{{- range $variable := .Values.env }}
{{- $others := list }}
{{- range $container.env }}{{ if ne .name $variable.name }}{{ $others = append $others . }}{{ end }}{{ end }}
{{- $_ = set $container "env" (append $others $variable) }}
{{- end }}
{{ toYaml $deployment }}
