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
  - apiVersion: v1
    kind: Namespace
    metadata:
      name: openshift
      labels: {selinux-relabel/prelabel: enabled}
      annotations: {openshift.io/sa.scc.uid-range: 1000650000/10000}
  - {apiVersion: v1, kind: Namespace, metadata: {name: levels, labels: {selinux-relabel/levels: enabled}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: disabled, labels: {selinux-relabel/levels: disabled}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: both, labels: {selinux-relabel/levels: enabled, selinux-relabel/prelabel: enabled}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: baseline, labels: {selinux-relabel/levels: enabled, pod-security.kubernetes.io/enforce: baseline}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: scc, labels: {selinux-relabel/levels: enabled}, annotations: {openshift.io/sa.scc.mcs: "s0:c26,c5"}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: pinned, labels: {selinux-relabel/levels: enabled}, annotations: {selinux-relabel/level: "s0:c26,c5"}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: pinned-both, labels: {selinux-relabel/levels: enabled, selinux-relabel/prelabel: enabled}, annotations: {selinux-relabel/level: "s0:c26,c5"}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: pasted, labels: {selinux-relabel/levels: enabled}, annotations: {selinux-relabel/level: " \ts0:c0,c999,c1019,c1023\u00a0\r\n"}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: bad, labels: {selinux-relabel/levels: enabled}, annotations: {selinux-relabel/level: "s0:c0.c1023"}}}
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
