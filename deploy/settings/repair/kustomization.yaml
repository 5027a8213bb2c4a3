# Has `watch` repair what it finds.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: selinux-relabel}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --repair}
