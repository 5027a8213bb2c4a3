apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: selinux-relabel-local-path
spec:
  # A helper that lacks the level fails, and the provisioner tries again.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}

  matchConditions:
    # Its account, as its own manifest, its own chart and k3s name that.
    - name: is-created-by-the-provisioner
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:(local-path-storage|kube-system):'
          + '(local-path-storage-)?local-path-provisioner(-service-account)?$')
    - name: deletes-a-volume
      expression: request.name.startsWith('helper-pod-delete-')

  mutations:
    # The server has given the pod a securityContext by now. A container's options replace the pod's as a whole.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (object.spec.?securityContext.?seLinuxOptions.hasValue()
            ? [] : [JSONPatch{op: 'add', path: '/spec/securityContext/seLinuxOptions', value: {}}])
          + (['/spec'] + object.spec.containers.transformList(i, c,
              c.?securityContext.?seLinuxOptions.hasValue(), '/spec/containers/' + string(i))
            ).map(owner, JSONPatch{op: 'add', path: owner + '/securityContext/seLinuxOptions/level', value: 's0-s0:c0.c1023'})
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: selinux-relabel-local-path
spec:
  policyName: selinux-relabel-local-path
