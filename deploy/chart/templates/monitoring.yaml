{{- if .Values.monitoring.enabled }}
{{- range list "podmonitor" "alerts" }}
{{- $object := $.Files.Get (printf "sources/monitoring/%s.yaml" .) | fromYaml }}
{{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
{{- with $.Values.monitoring.labels }}{{ $_ := set $object.metadata "labels" . }}{{ end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
