apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
address: 127.0.0.1
# For `kubectl exec`: this API server has no certificate to show.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
# How soon an updated configMap reaches its volume.
syncFrequency: 10s
evictionHard: {nodefs.available: "1%", imagefs.available: "1%"}
