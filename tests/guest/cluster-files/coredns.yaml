apiVersion: v1
kind: Pod
metadata: {name: NAME, namespace: kube-system}
spec:
  nodeName: node1
  dnsPolicy: Default
  containers:
    - name: coredns
      image: localhost/lab:1
      imagePullPolicy: Never
      # The policy lets a container write to a terminal, but not to an unconfined pipe.
      tty: true
      command: [/bin/coredns, -conf, /etc/coredns/Corefile]
      volumeMounts: [{name: config-volume, mountPath: /etc/coredns, readOnly: true}]
  volumes: [{name: config-volume, configMap: {name: coredns}}]
