# Lets local-path-provisioner delete a volume of any level. docs/k3s.md describes it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../chart/sources/local-path]

components:
  # - ../settings/v1beta1   # for Kubernetes 1.34 and 1.35
