apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: selinux-relabel, namespace: selinux-relabel}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: selinux-relabel}
  podMetricsEndpoints:
    - port: metrics
      # `namespace` and `pod` must name the pod that has the problem, not the one that reports it.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: selinux-relabel}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
