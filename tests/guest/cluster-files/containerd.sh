# shellcheck shell=bash disable=SC2034,SC2154 # the other files read these variables, and set theirs
# The cluster test's engine, where it is containerd.

engine=containerd
socket=/run/containerd/containerd.sock
overlay=deploy/containerd

start_engine() {
    run_containerd
    podman --storage-driver vfs import -q --change "$2" "$1" localhost/lab:1 >/dev/null
    podman --storage-driver vfs save -q localhost/lab:1 | ctr -n k8s.io images import --local - >/dev/null
}

load_image() {
    ctr -n k8s.io images import --local "$1"
}

switch_hook_on() {
    echo "-- the hook goes into containerd's base_runtime_spec"
    bash -eo pipefail <<<"$(example install 'ctr oci spec')"
    echo 'base_runtime_spec = "/etc/containerd/spec.json"' >>containerd.toml
    restart_containerd
}

switch_hook_off() {
    sed -i /^base_runtime_spec/d containerd.toml
    restart_containerd
}

restart_containerd() {
    kill "$containerd"
    wait "$containerd" || true
    run_containerd
}

run_containerd() {
    containerd --config containerd.toml &>>/var/log/cluster/containerd &
    containerd=$!
    eventually "containerd is up" ctr --address $socket version
    expect_domain containerd container_runtime_t
}
