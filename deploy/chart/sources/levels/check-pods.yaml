# Refuses a pod that would get its level from a bad annotation, as one that is older than these policies.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: selinux-relabel-levels
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  # kustomization.yaml copies them from give.yaml.
  variables: []
  validations:
    - expression: "!variables.isWanted || variables.level != ''"
      messageExpression: variables.complaint
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: selinux-relabel-levels
spec:
  policyName: selinux-relabel-levels
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {selinux-relabel/levels: enabled}
