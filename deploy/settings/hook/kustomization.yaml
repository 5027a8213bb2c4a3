# Puts the binary and the hook's entry on each CRI-O node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # After settings/canary the hook would cover every namespace, so that order fails the build.
  - target: {kind: DaemonSet, name: selinux-relabel, labelSelector: selinux-relabel/canary=enabled}
    patch: |
      - {op: test, path: /kind, value: settings/hook must come before settings/canary}
  # With --copy-to, `install` keeps none of the old entry's flags, so a setting that is taken out ends.
  - target: {kind: DaemonSet, name: selinux-relabel}
    patch: |
      - op: replace
        path: /spec/template/spec/initContainers/0/args
        value: [--on-node, install, --copy-to, /usr/local/libexec/selinux-relabel/relabel-helper, --no-try-skip]
      - {op: add, path: /metadata/labels, value: {selinux-relabel/hook: enabled}}
