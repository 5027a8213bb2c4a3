# Lets a container named selinux-relabel have its pod's claims labelled. The test fails the build unless
# settings/hook comes first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: selinux-relabel}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/2, value: --hook}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --label-ahead}
