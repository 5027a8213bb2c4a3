# Limits `watch`, and the hook if it is on, to some namespaces. Set the pattern in both places.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: selinux-relabel, namespace: selinux-relabel, labels: {selinux-relabel/canary: enabled}}
  - target: {kind: DaemonSet, name: selinux-relabel}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--namespace=canary-*"}
  - target: {kind: DaemonSet, name: selinux-relabel, labelSelector: selinux-relabel/hook=enabled}
    patch: |
      - {op: add, path: /spec/template/spec/initContainers/0/args/-, value: "--namespace=canary-*"}
