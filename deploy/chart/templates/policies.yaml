{{- $version := include "selinux-relabel.policyVersion" . }}
{{- $levels := .Values.levels }}
{{- if and $levels.enabled (not $version) }}
{{- fail "levels.enabled needs MutatingAdmissionPolicy, which this cluster does not serve. Kubernetes 1.36 has it. On 1.34 and 1.35, start the API server with --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true" }}
{{- end }}
{{- if and (or $levels.enforce $levels.fsGroup) (not $levels.enabled) }}
{{- fail "levels.enforce and levels.fsGroup need levels.enabled=true, whose policies they extend" }}
{{- end }}

{{- $files := list }}
{{- if $levels.enabled }}{{ $files = list "levels/give" "levels/check-pods" "levels/check-namespaces" }}{{ end }}
{{- if and .Values.hostVolumes $version }}{{ $files = append $files "local-path/policy" }}{{ end }}

{{- /* Each file has a policy, and then its binding. */}}
{{- $objects := list }}
{{- range $files }}
{{- range regexSplit "(?m)^---" ($.Files.Get (printf "sources/%s.yaml" .)) -1 }}
{{- $objects = append $objects (fromYaml .) }}
{{- end }}
{{- end }}

{{- /* What the kustomizations in sources/ do to the policies for levels. */}}
{{- if $levels.enabled }}
{{- $give := (index $objects 0).spec }}
{{- $checkPods := (index $objects 2).spec }}
{{- $_ := set $checkPods "variables" $give.variables }}
{{- range $variable := (index $objects 4).spec.variables }}
{{- range $give.variables }}{{ if eq .name $variable.name }}{{ $_ := merge $variable . }}{{ end }}{{ end }}
{{- end }}
{{- if $levels.enforce }}
{{- $added := include "selinux-relabel.addition" (.Files.Get "sources/enforce-level/kustomization.yaml") | fromYaml }}
{{- $_ := set $checkPods "validations" (append $checkPods.validations $added) }}
{{- end }}
{{- if $levels.fsGroup }}
{{- $added := include "selinux-relabel.addition" (.Files.Get "sources/fs-group/kustomization.yaml") | fromYaml }}
{{- $_ := set $give "mutations" (append $give.mutations $added) }}
{{- end }}
{{- end }}

{{- range $objects }}
{{- if hasPrefix "Mutating" .kind }}{{ $_ := set . "apiVersion" $version }}{{ end }}
---
{{ toYaml . }}
{{- end }}
