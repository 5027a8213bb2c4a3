# Takes each child of these directories for a persistent volume. They are local-path-provisioner's, as it
# comes and on k3s. A directory that a node lacks does no harm.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: selinux-relabel}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --host-volumes=/opt/local-path-provisioner}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --host-volumes=/var/lib/rancher/k3s/storage}
