# Has deploy/levels spare a claim kubelet's walk for fsGroup, unless the pod's author chose a policy.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: MutatingAdmissionPolicy, name: selinux-relabel-levels}
    patch: |
      - op: add
        path: /spec/mutations/-
        value:
          patchType: JSONPatch
          jsonPatch:
            expression: >-
              variables.isNew && variables.isOurs && variables.hasClaim
              && has(object.spec.securityContext.fsGroup) && !has(object.spec.securityContext.fsGroupChangePolicy)
              ? [JSONPatch{op: 'add', path: '/spec/securityContext/fsGroupChangePolicy', value: 'OnRootMismatch'}] : []
