# Puts the binary and the hook's entry on each CRI-O node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: selinux-relabel}
    patch: |
      - op: replace
        path: /spec/template/spec/initContainers/0/args
        value: [--on-node, install, --copy-to, /usr/local/libexec/selinux-relabel/relabel-helper, --no-try-skip]
      - {op: add, path: /metadata/labels, value: {selinux-relabel/hook: enabled}}
