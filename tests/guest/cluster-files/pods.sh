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
