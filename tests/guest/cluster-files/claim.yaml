apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: NAME}
    spec: {volumeName: NAME, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Mi}}}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: NAME}
    spec:
      local: {path: /srv/NAME}
      accessModes: [ReadWriteMany]
      capacity: {storage: 1Mi}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}
