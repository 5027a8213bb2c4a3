# There is no controller manager to create the first two.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: kube-system}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: kube-root-ca.crt, namespace: kube-system}, data: {ca.crt: unused}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: coredns, namespace: kube-system}, data: {Corefile: ".:5353 {\n reload 2s\n whoami\n}\n"}}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: library, namespace: kube-system}
    spec: {volumeName: library, accessModes: [ReadOnlyMany], resources: {requests: {storage: 1Mi}}}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: library}
    spec:
      local: {path: /srv/library}
      accessModes: [ReadOnlyMany]
      capacity: {storage: 1Mi}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}
