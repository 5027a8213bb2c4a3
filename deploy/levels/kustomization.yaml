# Gives pods with a claim their namespace's SELinux level, in namespaces that have the label
# selinux-relabel/levels=enabled. docs/large-volumes.md describes it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../chart/sources/levels]

# Each line is a setting.
components:
  # - ../settings/v1beta1         # for Kubernetes 1.34 and 1.35
  # - ../settings/enforce-level   # refuse a pod or container that sets another level
  # - ../settings/fs-group        # make fsGroupChangePolicy: OnRootMismatch the default
