# shellcheck shell=bash
# The scenarios for both engines: the original fault, its cures, and what must not change.

apply_cures_coredns() {
    create coredns coredns
    eventually "CoreDNS crash-loops" is_crash_looping coredns
    show kubectl get pods
    show sh -c 'cat /var/log/pods/kube-system_coredns_*/coredns/*.log | tail -n 1'
    show relabel-helper explain | tee explanation
    grep -q 'relabel-helper apply --pod kube-system/coredns' explanation
    show relabel-helper apply --pod kube-system/coredns
    eventually "CoreDNS serves" has_logged coredns CoreDNS-
}

the_unit_cures_coredns() {
    show systemctl enable --now relabel-helper-watch
    create coredns watched
    eventually "CoreDNS serves" has_logged watched CoreDNS-
    expect "status is content without the hook" relabel-helper status
    expect "each repair is logged once" \
        test "$(journalctl -t relabel-helper -o cat | grep -c 'repair: kube-system/watched config-volume')" = 1
    show systemctl disable --now relabel-helper-watch
    expect "it has stopped cleanly" not systemctl is-failed relabel-helper-watch
    kubectl delete pod watched --wait=false
}

the_hook_spares_a_new_pod() {
    create coredns coredns-new
    eventually "the new pod serves" has_logged coredns-new CoreDNS-
    show journalctl -t relabel-helper -o cat --no-pager
    expect "the journal's fields select its lines" \
        grep config-volume <(journalctl -t relabel-helper -o cat NAMESPACE=kube-system OUTCOME=labelled)
    show kubectl patch configmap coredns -p '{"data":{"Corefile":".:5354 {\n reload 2s\n whoami\n}\n"}}'
    eventually "the new pod has read its updated configMap" has_logged coredns-new 'Reloading complete'
    never_crashed coredns-new
}

the_hook_costs_a_pod_no_open_files() {
    local limit
    # shellcheck disable=SC2016 # the pod's shell expands it
    create coredns limits 's|command: .*|command: [/bin/busybox, sh, -c, "echo files=$(ulimit -Hn); /bin/busybox sleep 1000000"]|'
    eventually "the pod has told its limit" has_logged limits 'files=[0-9]'
    limit=$(grep -rhoP 'files=\K\d+' /var/log/pods/kube-system_limits_*)
    expect "it may open more than 1,024 files: $limit" test "$limit" -gt 1024
}

a_finished_init_container_holds_nothing() {
    create handover handover
    eventually "the container has read what the init container left" has_logged handover handed-over
    [[ $(pod_status handover 'initContainerStatuses[0].restartCount') == 1 ]]
    never_crashed handover
}

a_read_only_claim_stays_shared() {
    local shared=system_u:object_r:container_file_t:s0 pod
    mkdir /srv/library
    echo once-upon-a-time >/srv/library/book
    chcon -R $shared /srv/library
    bind_claim library
    for pod in first-reader second-reader; do
        create reader $pod
        eventually "$pod has read the claim" has_logged $pod once-upon-a-time
        never_crashed $pod
    done
    show relabel-helper apply --pod kube-system/first-reader
    [[ $(stat -c %C /srv/library{,/book} | uniq) == "$shared" ]]
}
