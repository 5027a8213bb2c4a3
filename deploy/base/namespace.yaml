apiVersion: v1
kind: Namespace
metadata:
  name: selinux-relabel
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: selinux-relabel, namespace: selinux-relabel}
automountServiceAccountToken: false
