# For nodes with containerd, which has no hooks directory and cannot skip its walk.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]

images:
  - name: localhost/relabel-helper
    newName: localhost/relabel-helper
    newTag: 0.2.0

# As it stands this only audits. Each line is a setting; keep their order. See docs/fleet.md.
components:
  # - ../settings/repair     # repair the labels that are found wrong
  # - ../settings/canary     # only in the namespaces canary-*
  # - ../monitoring          # a PodMonitor and alerts, for the Prometheus Operator
