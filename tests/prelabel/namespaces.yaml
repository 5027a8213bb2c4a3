apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: unasked}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: open, labels: {selinux-relabel/prelabel: enabled}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: quota, labels: {selinux-relabel/prelabel: enabled}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: ranged, labels: {selinux-relabel/prelabel: enabled}}}
  - apiVersion: v1
    kind: Namespace
    metadata:
      name: restricted
      labels: {selinux-relabel/prelabel: enabled, pod-security.kubernetes.io/enforce: restricted}
  # Exactly what the pod of the case needs.
  - apiVersion: v1
    kind: ResourceQuota
    metadata: {name: quota, namespace: quota}
    spec: {hard: {requests.cpu: 1m, requests.memory: 16Mi, limits.cpu: 2m, limits.memory: 20Mi}}
  - apiVersion: v1
    kind: LimitRange
    metadata: {name: range, namespace: ranged}
    spec:
      limits:
        - {type: Container, min: {cpu: 500m, memory: 1Gi}, max: {cpu: 1, memory: 2Gi, ephemeral-storage: 1Gi}, maxLimitRequestRatio: {cpu: 2}}
        - {type: Pod, max: {cpu: 1, memory: 2Gi}}
