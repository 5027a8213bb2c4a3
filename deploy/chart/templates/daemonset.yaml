{{- /* deploy/base gives the reason for each field, and tests/deploy/manifests keeps the two alike. */}}
{{- range $name := list "trySkip" "labelAhead" }}
{{- if and (get $.Values $name) (not $.Values.hook) }}
{{- fail (printf "%s needs hook=true, since only the hook labels a volume before its container starts" $name) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: selinux-relabel, namespace: {{ .Release.Namespace | quote }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: selinux-relabel}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: selinux-relabel}
      annotations:
        kubectl.kubernetes.io/default-container: watch
        {{- if include "selinux-relabel.isOpenShift" . }}
        openshift.io/required-scc: privileged
        {{- end }}
    spec:
      serviceAccountName: selinux-relabel
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostPID: true
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: system-node-critical
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- if not .Values.hook }}
      initContainers:
        - name: hook
          args: [--on-node, uninstall, --binary, /usr/local/libexec/selinux-relabel/relabel-helper]
          {{- include "selinux-relabel.container" . | nindent 10 }}
      {{- end }}
      containers:
        - name: watch
          args:
            - --on-node
            - watch
            {{- range $name := list "hook" "repair" "trySkip" "labelAhead" }}
            {{- if get $.Values $name }}
            - --{{ kebabcase $name }}
            {{- end }}
            {{- end }}
            {{- range .Values.hostVolumes }}
            - {{ print "--host-volumes=" . | quote }}
            {{- end }}
            {{- range .Values.namespaces }}
            - {{ print "--namespace=" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if .Values.monitoring.enabled }}
            - --listen={{ .Values.monitoring.address | default "0.0.0.0" }}:9784
          ports: [{name: metrics, containerPort: 9784}]
          {{- end }}
          {{- include "selinux-relabel.container" . | nindent 10 }}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9784, path: /healthz}
            timeoutSeconds: 5
