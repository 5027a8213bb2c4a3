# Reads a claim that pods share. Its privileged init container makes the sandbox privileged.
apiVersion: v1
kind: Pod
metadata: {name: NAME, namespace: kube-system}
spec:
  nodeName: node1
  dnsPolicy: Default
  initContainers:
    - name: setup
      image: localhost/lab:1
      securityContext: {privileged: true}
      command: [/bin/busybox, "true"]
  containers:
    - name: reader
      image: localhost/lab:1
      tty: true
      command: [/bin/busybox, tail, -f, /library/book]
      volumeMounts: [{name: library, mountPath: /library}]
  volumes: [{name: library, persistentVolumeClaim: {claimName: library, readOnly: true}}]
