# Has deploy/levels refuse any level but the namespace's. An ephemeral container may also have its
# pod's, which it would inherit anyway.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ValidatingAdmissionPolicy, name: selinux-relabel-levels}
    patch: |
      - op: add
        path: /spec/validations/-
        value:
          expression: >-
            !variables.isOurs
            || (!variables.isNew || variables.podLevel in ['', variables.namespaceLevel])
            && variables.added.all(c, c.?securityContext.?seLinuxOptions.?level.orValue('')
              in ['', variables.namespaceLevel, variables.podLevel])
          messageExpression: >-
            variables.complaint != '' ? variables.complaint :
            'seLinuxOptions.level must be left out or be ' + variables.namespaceLevel
            + ', the level of the namespace ' + request.namespace + ', in the pod and in each container'
