# shellcheck shell=bash disable=SC2154 # the engine's file sets engine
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
    [[ $engine == CRI-O ]] || have_nri
    a_new_pod_is_spared watched
    expect "status finds the hook" grep -E '^ok +hook +installed' <(relabel-helper status)
    show systemctl disable --now relabel-helper-watch
    expect "it has stopped cleanly" not systemctl is-failed relabel-helper-watch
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
