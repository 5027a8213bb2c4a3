# Refuses a bad annotation as it is written. It asks for no label, since the annotation should come first.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: selinux-relabel-annotation
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces]}
  matchConditions:
    # One that is already there must not block other edits, such as the removal of a finalizer.
    - name: changes-the-annotation
      expression: >-
        oldObject == null || object.metadata.?annotations[?'selinux-relabel/level']
          != oldObject.metadata.?annotations[?'selinux-relabel/level']
  variables:
    - name: pinned
      expression: object.metadata.?annotations[?'selinux-relabel/level'].optMap(text, text.trim())
    # kustomization.yaml copies it from give.yaml.
    - name: complaint
  validations:
    - expression: variables.complaint == ''
      messageExpression: variables.complaint
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: selinux-relabel-annotation
spec:
  policyName: selinux-relabel-annotation
  validationActions: [Deny]
