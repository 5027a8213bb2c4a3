# For nodes with containerd, which cannot skip its walk. That includes k3s and RKE2, so
# deploy/k3s is a link to this directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]

images:
  - name: localhost/relabel-helper
    newName: localhost/relabel-helper
    newTag: 0.4.0

# As it stands this only audits. These are the settings, in order, for an overlay as in docs/install.md.
components:
  # - ../settings/repair        # repair the labels that are found wrong
  # - ../settings/hook          # label volumes as each container is created
  # - ../settings/host-volumes  # for local-path-provisioner's volumes
  # - ../settings/canary        # only in the namespaces canary-*
  # - ../monitoring             # a PodMonitor and alerts, for the Prometheus Operator
