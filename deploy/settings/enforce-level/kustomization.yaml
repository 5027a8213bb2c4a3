apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../../chart/sources/enforce-level]
