# What local-path-provisioner needs, for a helper image that has only busybox.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: local-path-provisioner-service-account, namespace: kube-system}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: other}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: other}, automountServiceAccountToken: false}
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: local-path}
    provisioner: rancher.io/local-path
    volumeBindingMode: WaitForFirstConsumer
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: local-path-config, namespace: kube-system}
    data:
      config.json: '{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/srv/local-path"]}]}'
      setup: /bin/busybox mkdir -m 0777 "$VOL_DIR"
      teardown: /bin/busybox rm -r "$VOL_DIR"
      helperPod.yaml: |
        apiVersion: v1
        kind: Pod
        metadata: {name: helper-pod}
        spec: {dnsPolicy: Default, containers: [{name: helper-pod, image: "localhost/lab:1"}]}
