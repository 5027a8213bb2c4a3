# Opens the metrics to the nodes' network, and has the Prometheus Operator scrape them and alert.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [../chart/sources/monitoring]
patches:
  - target: {kind: DaemonSet, name: selinux-relabel}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--listen=0.0.0.0:9784"}
      - {op: add, path: /spec/template/spec/containers/0/ports, value: [{name: metrics, containerPort: 9784}]}
