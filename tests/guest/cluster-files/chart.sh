# shellcheck shell=bash disable=SC2154 # fleet-hook.sh sets drop_in, and the engine's file engine
# The scenarios in which Helm manages the DaemonSet. A pod is created just before each step, and must start.

# Runs Helm's command $1 for our release, beside a new pod.
while_a_pod_starts() {
    create coredns "during-$1"
    show helm "$1" selinux-relabel -n selinux-relabel "${@:2}"
}

is_covered_after() {
    expect "it has rolled out" ours rollout status daemonset/selinux-relabel --timeout 300s
    [[ $engine == CRI-O ]] || have_nri
    comes_to_serve "during-$1"
    eventually "status says that the hook is installed" is_in_force
    a_new_pod_is_spared "after-$1"
}

uninstall_the_chart() {
    show helm uninstall selinux-relabel -n selinux-relabel
    kubectl delete namespace selinux-relabel
    eventually "nothing of ours runs" not pgrep -x relabel-helper
}

has_policies() { [[ $(kubectl get mutatingadmissionpolicies -o 'jsonpath={.items[*].metadata.name}') == "$1" ]]; }

helm_installs_the_hook() {
    while_a_pod_starts install deploy/chart --create-namespace --set hook=true
    is_covered_after install
}

# The same values suit both engines, although only CRI-O can skip.
helm_changes_values_and_rolls_back() {
    while_a_pod_starts upgrade deploy/chart --reset-then-reuse-values --set 'trySkip=true,levels.enabled=true,hostVolumes={/srv/store}'
    is_covered_after upgrade
    expect "the policies are there" has_policies 'selinux-relabel-levels selinux-relabel-local-path'
    expect "the hook has the new flag" grep -e --host-volumes <(on_node status)
    [[ $engine != CRI-O ]] || expect "CRI-O has the drop-in" test -e "$drop_in"

    while_a_pod_starts rollback
    is_covered_after rollback
    expect "the policies are gone" has_policies ''
    expect "and so is the drop-in" test ! -e "$drop_in"
}

helm_uninstalls_it() {
    while_a_pod_starts uninstall
    eventually "nothing of ours runs" not pgrep -x relabel-helper
    eventually "the pod has started" has_logged during-uninstall 'CoreDNS-\|permission denied'
    kubectl delete pod during-uninstall
    expect "no container has failed for the hook" no_container_failed_for_us
    kubectl delete namespace selinux-relabel
    nothing_is_left
}
