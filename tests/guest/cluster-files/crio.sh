# shellcheck shell=bash disable=SC2034,SC2154 # the other files read these variables, and set theirs
# The cluster test's engine, where it is CRI-O.

engine=CRI-O
socket=/run/crio/crio.sock
overlay=deploy/crio

start_engine() {
    if is_fedoras; then
        sed -i /^SELinuxContext/d crio.service
    else
        chcon -t bin_t /usr/local/bin/crio /usr/bin/{conmon,crun}
    fi
    install -D -m 644 -t /etc/crio crio.conf /etc/containers/policy.json
    mkdir -p /usr/share/containers/oci/hooks.d /etc/crio/crio.conf.d
    # udev would change a new interface's address, and CRI-O refuses a pod whose address has changed.
    ln -s /dev/null /etc/systemd/network/99-default.link
    udevadm control --reload
    # Podman and CRI-O share one image store.
    podman import -q --change "$2" "$1" localhost/lab:1 >/dev/null
    crio --version | sed -n 1p
    install -m 644 -t /etc/systemd/system crio.service
    systemctl daemon-reload
    restart_crio
}

load_image() {
    podman load -q -i "$1"
}

restart_crio() {
    show systemctl restart crio
    eventually "CRI-O is up" crio status info
    expect_domain crio container_runtime_t
}

restart_engine() { restart_crio; }

switch_hook_on() {
    show relabel-helper install
}

switch_hook_off() {
    show relabel-helper uninstall
    restart_crio
}

switch_skipping_on() {
    show relabel-helper install --try-skip --label-ahead
    restart_crio
}

# Asks about the volume $1 of the pod that started last.
crio_skipped() { grep -o "Skipping relabel for [^ ]*/$uid/volumes/[^ ]*/$1, as TrySkip[^\"]*" "$logs/crio"; }
