# With none of these set, the DaemonSet only reports. docs/install.md describes each.

image:
  # `make publish` puts the name of the image that it pushes here.
  repository: localhost/relabel-helper
  # The chart's version, if empty. After a rebuild of the same version, add its digest: VERSION@sha256:DIGEST.
  tag: ""
imagePullSecrets: []

# Repair the labels that are found wrong.
repair: false
# Label each container's volumes before it starts. This repairs too.
hook: false
# Spare CRI-O its own walk. It needs `hook`, and a restart of CRI-O.
trySkip: false
# Let an init container have its pod's claims labelled. It needs `hook`.
labelAhead: false
# Directories of the host whose children are persistent volumes. local-path-provisioner has
# /opt/local-path-provisioner, and on k3s /var/lib/rancher/k3s/storage.
hostVolumes: []
# Keep to these namespaces, such as canary-*. All, if empty.
namespaces: []
# Further flags of `relabel-helper watch`, such as --timeout=600 or --kubelet-root=/var/lib/k0s/kubelet.
extraArgs: []

levels:
  # Give the pods with a claim one level, in each namespace that has the label selinux-relabel/levels=enabled.
  enabled: false
  # Refuse a pod there that sets another level.
  enforce: false
  # Make fsGroupChangePolicy: OnRootMismatch the default there.
  fsGroup: false

monitoring:
  # Open the metrics to the nodes' network, and add a PodMonitor and alerts for the Prometheus Operator.
  enabled: false
  # The labels by which your Prometheus selects those two.
  labels: {}
  # Use "[::]" on nodes without IPv4.
  address: 0.0.0.0

resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {cpu: "1", memory: 256Mi}
tolerations: [{operator: Exists}]
nodeSelector: {kubernetes.io/os: linux}
