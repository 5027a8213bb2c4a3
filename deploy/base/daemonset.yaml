# The pod has no volume. A hostPath would copy other pods' mounts into it and could pin them, and any
# other kind would have the wrong label on the very nodes that need this pod.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: selinux-relabel, namespace: selinux-relabel}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: selinux-relabel}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: selinux-relabel}
      annotations: {kubectl.kubernetes.io/default-container: watch}
    spec:
      serviceAccountName: selinux-relabel
      automountServiceAccountToken: false
      enableServiceLinks: false
      # --on-node finds the engine among the node's processes.
      hostPID: true
      # The cluster's network and DNS may be what the fault has broken.
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      initContainers:
        # Removes what the settings hook and try-skip have left. With the hook on, `watch` does that itself.
        - name: hook
          image: localhost/relabel-helper:0.4.0
          args: [--on-node, uninstall, --binary, /usr/local/libexec/selinux-relabel/relabel-helper]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {cpu: "1", memory: 256Mi}
      containers:
        - name: watch
          image: localhost/relabel-helper:0.4.0
          args: [--on-node, watch]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {cpu: "1", memory: 256Mi}
          # There is no liveness probe, since a restart cures nothing that fails this one.
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9784, path: /healthz}
            timeoutSeconds: 5
