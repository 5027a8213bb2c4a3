apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: selinux-relabel
spec:
  policyName: selinux-relabel
  matchResources:
    namespaceSelector:
      matchLabels: {selinux-relabel/prelabel: enabled}
    objectSelector:
      matchExpressions:
        - {key: selinux-relabel/prelabel, operator: NotIn, values: [disabled]}
