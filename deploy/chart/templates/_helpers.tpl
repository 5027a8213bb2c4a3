{{/* The API version in which this cluster has mutating admission policies, or nothing. `helm template` knows only the cluster's version. */}}
{{- define "selinux-relabel.policyVersion" -}}
{{- $apis := .Capabilities.APIVersions -}}
{{- if or ($apis.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy") (semverCompare ">=1.36-0" .Capabilities.KubeVersion.Version) -}}
admissionregistration.k8s.io/v1
{{- else if $apis.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- end -}}
{{- end -}}

{{- define "selinux-relabel.isOpenShift" -}}
{{- if or (.Capabilities.APIVersions.Has "security.openshift.io/v1") (.Capabilities.APIVersions.Has "security.openshift.io/v1/SecurityContextConstraints") }}true{{ end -}}
{{- end -}}

{{/* What both containers have. */}}
{{- define "selinux-relabel.container" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
resources: {{ toJson .Values.resources }}
{{- end -}}

{{/* The value that a kustomize component adds, given the component's text. */}}
{{- define "selinux-relabel.addition" -}}
{{- (first ((first (fromYaml .).patches).patch | fromYamlArray)).value | toYaml -}}
{{- end -}}
