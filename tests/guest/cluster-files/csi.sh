# shellcheck shell=bash disable=SC2154 # steps.sh sets logs
# A real CSI driver that is declared to honour `context=`, and drops it: csi-driver-host-path.

driver=hostpath.csi.k8s.io

has_a_driver() { [[ -e programs/hostpathplugin ]]; }

# Offers each of the named directories of /srv as the claim csi-NAME. Before the SELinuxMount gate,
# kubelet passes `context=` only for a claim of one pod.
start_the_driver() {
    local endpoint=/var/lib/kubelet/plugins/$driver/csi.sock name volumes=()
    for name; do
        volumes+=("{\"VolName\": \"$name\", \"VolID\": \"$name\", \"VolPath\": \"/srv/$name\"}")
        make_csi_claim "csi-$name" "$name" ReadWriteOncePod
    done
    (IFS=, && echo "{\"Volumes\": [${volumes[*]}]}") >/srv/state.json
    mkdir -p "${endpoint%/*}"
    hostpathplugin -endpoint "unix://$endpoint" -nodeid node1 -statedir /srv &>"$logs/driver" &
    csi-node-driver-registrar -csi-address "$endpoint" -kubelet-registration-path "$endpoint" \
        -plugin-registration-path /var/lib/kubelet/plugins_registry &>"$logs/registrar" &
    kubectl create --validate=false -f - <<EOF
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: $driver}
spec: {attachRequired: false, seLinuxMount: false}
EOF
    show kubectl patch csidriver $driver -p 'spec: {seLinuxMount: true}'
    eventually "the driver is registered" is_registered
}

is_registered() { kubectl get csinode node1 -o yaml | grep $driver; }

# The claim $1 on the directory $2 of /srv, with the access mode $3.
make_csi_claim() {
    create claim "$1" "s/ReadWriteMany/$3/" "s/local: .*/csi: {driver: $driver, volumeHandle: $2}/"
    bind_claim "$1"
}
