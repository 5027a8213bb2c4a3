# An init container that succeeds at its second try leaves a file for a container at another level.
apiVersion: v1
kind: Pod
metadata: {name: NAME, namespace: kube-system}
spec:
  nodeName: node1
  dnsPolicy: Default
  automountServiceAccountToken: false
  initContainers:
    - name: writer
      image: localhost/lab:1
      securityContext: {seLinuxOptions: {level: "s0:c1,c2"}}
      command: [/bin/busybox, sh, -c, "[ -e /data/note ] || ! echo handed-over >/data/note"]
      volumeMounts: [{name: data, mountPath: /data}]
  containers:
    - name: reader
      image: localhost/lab:1
      securityContext: {seLinuxOptions: {level: "s0:c3,c4"}}
      tty: true
      command: [/bin/busybox, tail, -f, /data/note]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, emptyDir: {}}]
