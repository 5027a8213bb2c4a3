# Lets local-path-provisioner delete a volume of any level. docs/large-volumes.md describes it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [policy.yaml]

components:
  # - ../settings/v1beta1   # for Kubernetes 1.34 and 1.35
