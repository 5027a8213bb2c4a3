# Adds the init container selinux-relabel to pods with a claim, in namespaces that have the label
# selinux-relabel/prelabel=enabled. It needs the hook with --label-ahead, and docs/large-volumes.md describes it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [policy.yaml, binding.yaml]

components:
  # - ../settings/v1beta1   # for Kubernetes 1.34 and 1.35

# The container only has to exit 0, but a pod waits for an image that its node cannot
# pull. Each value is a CEL expression, hence the two kinds of quotes.
patches:
  - target: {kind: MutatingAdmissionPolicy, name: selinux-relabel}
    patch: |
      - op: replace
        path: /spec/variables/0
        value: {name: image, expression: "'localhost/relabel-helper:0.4.0'"}
      - op: replace
        path: /spec/variables/1
        value: {name: command, expression: "['relabel-helper', '--version']"}
