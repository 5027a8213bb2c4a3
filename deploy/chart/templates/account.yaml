apiVersion: v1
kind: ServiceAccount
metadata: {name: selinux-relabel, namespace: {{ .Release.Namespace | quote }}}
automountServiceAccountToken: false
{{- if include "selinux-relabel.isOpenShift" . }}
---
# Lets the pod use the security context constraint `privileged`.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: selinux-relabel-privileged, namespace: {{ .Release.Namespace | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects: [{kind: ServiceAccount, name: selinux-relabel, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
