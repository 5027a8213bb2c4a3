# Limits `watch`, and the hook if it is on, to some namespaces.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: selinux-relabel}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--namespace=canary-*"}
