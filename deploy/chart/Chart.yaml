apiVersion: v2
name: selinux-relabel
description: Gives pods' volumes the SELinux labels that they need, on CRI-O and containerd
type: application
version: 0.4.0
appVersion: 0.4.0
keywords: [selinux, volumes, cri-o, containerd]
