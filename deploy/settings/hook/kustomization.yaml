# Has each node's engine run the hook, and `watch` repair what it finds.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: selinux-relabel}
    patch: |
      - {op: remove, path: /spec/template/spec/initContainers}
      - {op: add, path: /spec/template/spec/containers/0/args/2, value: --hook}
