# An ordinary pod with a claim, which knows nothing of relabel-helper.
apiVersion: v1
kind: Pod
metadata: {name: NAME}
spec:
  nodeName: node1
  dnsPolicy: Default
  terminationGracePeriodSeconds: 1
  securityContext: {}
  initContainers: []
  containers:
    - name: app
      image: localhost/lab:1
      tty: true
      resources: {}
      command: [/bin/busybox, sleep, "1000000"]
      volumeMounts: [{name: data, mountPath: /data, subPath: ""}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: CLAIM}}]
