# For Kubernetes 1.34 and 1.35, which have mutating policies only as v1beta1. docs/k3s.md has the server's flags.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: MutatingAdmissionPolicy|MutatingAdmissionPolicyBinding}
    patch: |
      - {op: replace, path: /apiVersion, value: admissionregistration.k8s.io/v1beta1}
