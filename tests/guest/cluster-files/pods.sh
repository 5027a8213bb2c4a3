# shellcheck shell=bash
# Makes pods and claims, and asks about them.

pod_status() { kubectl get pod "$1" -o "jsonpath={.status.$2}"; }
is_crash_looping() { [[ $(pod_status "$1" 'containerStatuses[0].state.waiting.reason') == CrashLoopBackOff ]]; }
never_crashed() { [[ $(pod_status "$1" 'containerStatuses[0].restartCount') == 0 ]]; }
has_logged() { grep -qr "$2" /var/log/pods/kube-system_"$1"_*; }
init_containers() { kubectl get pod "$1" -o 'jsonpath={.spec.initContainers[*].name}'; }
pod_directory() { echo "/var/lib/kubelet/pods/$(kubectl get pod "$1" -o 'jsonpath={.metadata.uid}')"; }
hook_logged() { journalctl -t relabel-helper -o cat --no-pager | grep -E "$1"; }

# Creates the objects of $1.yaml with the name $2. Further arguments are sed commands for the file.
create() {
    local edits=("s/NAME/$2/" "${@:3}")
    sed "${edits[@]/#/--expression=}" "$1.yaml" | kubectl create --validate=false -f -
}

# There is no controller manager to do it.
bind_claim() {
    local claim
    claim=$(kubectl get pvc "$1" -o 'jsonpath={.metadata.uid}')
    kubectl patch pv "$1" -p "spec: {claimRef: {namespace: kube-system, name: $1, uid: $claim}}"
    kubectl patch pvc "$1" --subresource status -p 'status: {phase: Bound, capacity: {storage: 1Mi}}'
}

# The claim $1 on a local volume, with $2 directories of a hundred files each.
make_claim() {
    mkdir -p "/srv/$1"
    seq -f "/srv/$1/d%.0f" 0 $(($2 - 1)) >directories
    xargs -r mkdir <directories
    awk '{ for (file = 0; file < 100; file++) print $0 "/f" file }' directories | xargs -r touch
    create claim "$1"
    bind_claim "$1"
}

add_the_standing_claims() {
    make_claim empty 0
    make_claim modest 2
    # Its files came with the disk.
    make_claim large 0
    if has_a_driver; then start_the_driver empty modest large; fi
}

# Each prints a sed command for app.yaml.
at_level() { echo "s/^  securityContext: {}/  securityContext: {seLinuxOptions: {level: \"$1\"}}/"; }
running() { echo "s|command: .*sleep.*|command: [/bin/busybox, sh, -c, \"${1//&/\\&} \\&\\& exec /bin/busybox sleep 1000000\"]|"; }
labelling_ahead() {
    echo 's|initContainers: \[|&{name: selinux-relabel, image: "localhost/lab:1", command: [/bin/busybox, "true"], resources: {}}|'
}

create_app() { create app "$1" "s/CLAIM/$2/" "${@:3}"; }
wait_for() { kubectl wait --for condition=Ready --timeout 400s "pod/$1" >/dev/null || fail "$1 did not start"; }

# Starts the pod $1 on the claim $2, with the sed commands that follow, and sets `tenths` to how long it
# took to be ready. `kubectl wait` watches, so no polling interval is in the time.
# shellcheck disable=SC2034 # the scenarios read them
start_app() {
    local started
    create_app "$@"
    started=${EPOCHREALTIME/./}
    wait_for "$1"
    tenths=$(((${EPOCHREALTIME/./} - started) / 100000))
    uid=$(kubectl get pod "$1" -o 'jsonpath={.metadata.uid}')
}

# Waits for the mounts to go too, so that the next pod finds the claim free.
delete_pods() {
    kubectl delete pods --all --grace-period 1
    eventually "kubelet has unmounted their volumes" not grep -q /var/lib/kubelet/pods/ /proc/self/mountinfo
}

can_open() { kubectl exec "$1" --container app -- /bin/busybox sh -c ": <$2"; }
level_of() { stat -c %C "$1" | cut -d : -f 4-; }
is_all_at() { [[ -z $(find "$1" ! -context "system_u:object_r:container_file_t:$2" -print -quit) ]]; }
