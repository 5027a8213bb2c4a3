apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [give.yaml, check-pods.yaml, check-namespaces.yaml]

# Policies cannot share variables, so the checks get copies.
replacements:
  - source: {kind: MutatingAdmissionPolicy, name: selinux-relabel-levels, fieldPath: spec.variables}
    targets:
      - select: {kind: ValidatingAdmissionPolicy, name: selinux-relabel-levels}
        fieldPaths: [spec.variables]
  - source: {kind: MutatingAdmissionPolicy, name: selinux-relabel-levels, fieldPath: "spec.variables.[name=complaint]"}
    targets:
      - select: {kind: ValidatingAdmissionPolicy, name: selinux-relabel-annotation}
        fieldPaths: ["spec.variables.[name=complaint]"]
