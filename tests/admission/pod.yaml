# Each case is this pod with a patch.
apiVersion: v1
kind: Pod
metadata: {name: pod}
spec:
  containers:
    - name: app
      image: app
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
