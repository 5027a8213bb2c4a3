# shellcheck shell=bash disable=SC2154 # the engine's file sets engine
# The scenarios in which the DaemonSet gives the engine the hook, and pods keep starting whatever
# happens. Kubelet asks for no relabel, so only the hook can spare a pod its first crash.

entry=/usr/share/containers/oci/hooks.d/relabel-helper.json
drop_in=/etc/crio/crio.conf.d/zz-relabel-helper.conf
unit_file=/etc/systemd/system/crio.service.d/zz-relabel-helper.conf
installed=/usr/local/libexec/selinux-relabel/relabel-helper

# Does what the engine does for each container, several times a second: reads the entry if there is
# one, and runs the binary that it names.
keep_trying_the_entry() {
    local text
    until [[ -e stop-trying ]]; do
        if text=$(cat "$entry" 2>/dev/null); then
            [[ $text =~ \"([^\"]+/relabel-helper)\" ]] && "${BASH_REMATCH[1]}" --version || echo broken
        fi
        sleep 0.2
    done &>tries
}

hooks_of() {
    local id
    id=$(pod_status "$1" 'containerStatuses[0].containerID')
    cat /run/{containerd/*.task/k8s.io/"${id#*//}",containers/storage/*-containers/"${id#*//}"/userdata}/config.json 2>/dev/null |
        jq '[.hooks[]?[] | select(.args | index("hook"))] | length' || true
}
has_one_hook() { [[ $(hooks_of "$1") == 1 ]]; }

a_new_pod_is_spared() {
    create coredns "$1"
    eventually "$1 serves" has_logged "$1" CoreDNS-
    eventually "it has the hook once" has_one_hook "$1"
    expect "it never crashed" never_crashed "$1"
    # A repair may have got there first.
    expect "the hook saw to its volume" hook_logged "^kube-system/$1 config-volume: [0-9]+ (changed|already right)"
    kubectl delete pod "$1" --wait=false
}

# Whether by the hook or by a repair.
comes_to_serve() {
    eventually "$1 serves" has_logged "$1" CoreDNS-
    kubectl delete pod "$1" --wait=false
}

failures() { kubectl get events --all-namespaces --field-selector reason=Failed -o 'jsonpath={range .items[*]}{.count} {.message}{"\n"}{end}'; }
no_container_failed_for_us() { ! failures | grep -iE 'hook|nri|relabel'; }
is_in_force() { on_node status --json 2>/dev/null | jq -r '.checks[] | select(.name == "hook").state' >state; grep -x installed state; }

the_hook_is_installed() {
    switch_off repair
    switch_on hook
    roll_out
    [[ $engine == CRI-O ]] || have_nri
    a_new_pod_is_spared installed
    eventually "the hook's runs are counted" has_metric 'hook_runs_total\{outcome="ok"\} [1-9]'
    expect "status says that it is installed" is_in_force
}

pods_start_while_the_engine_restarts() {
    create coredns during-the-restart
    restart_engine
    comes_to_serve during-the-restart
    eventually "the hook is back" is_in_force
    a_new_pod_is_spared restarted
}

pods_start_while_our_pod_is_killed() {
    create coredns during-the-kill
    pkill -KILL -f 'on-node watch'
    comes_to_serve during-the-kill
    eventually "the hook is back" is_in_force
    a_new_pod_is_spared revived
    expect "no container has failed for the hook" no_container_failed_for_us
}

pods_start_though_a_validator_rejects_hooks() {
    restart_engine '[plugins."io.containerd.nri.v1.nri".default_validator]
        enable = true
        reject_oci_hook_adjustment = true'
    eventually "the hook is back" is_in_force
    create coredns rejected
    comes_to_serve rejected
    create coredns not-offered
    comes_to_serve not-offered
    show failures | tee failed
    expect "one attempt was rejected" test "$(grep 'hook injection' failed | cut -d ' ' -f 1)" = 1
    expect "status says why" grep reject_oci_hook_adjustment <(on_node status)
    expect "and so do the metrics" has_metric 'node_info\{.*hook="not_in_force"'
    kubectl delete events --all >/dev/null
    restart_engine
    eventually "the hook is back" is_in_force
    a_new_pod_is_spared accepted
}

the_hook_is_upgraded_and_rolled_back() {
    local version trier
    keep_trying_the_entry &
    trier=$!
    version=$("$installed" --version | cut -d ' ' -f 2)
    cp "$installed" this-release
    # The next release is this one with a tail, which tells the two apart.
    install -D this-release next/usr/bin/relabel-helper
    echo next >>next/usr/bin/relabel-helper
    tar -c -C next . | podman import -q --change 'ENTRYPOINT ["relabel-helper"]' \
        --change "ENV PATH=$PATH" - localhost/relabel-helper:next >/dev/null

    set_tag next
    switch_on try-skip
    roll_out
    expect "the node has the new binary" cmp next/usr/bin/relabel-helper "$installed"
    expect "and the drop-in" grep -q TrySkipVolumeSELinuxLabel "$drop_in"
    rm "$drop_in"
    restart_crio
    expect "the copy renews it as CRI-O starts" grep -q TrySkipVolumeSELinuxLabel "$drop_in"
    a_new_pod_is_spared upgraded
    eventually "the metrics say that CRI-O skips" has_metric 'node_info\{.*hook="installed",try_skip="on"'

    set_tag "$version"
    switch_off try-skip
    roll_out
    expect "the node has the old binary again" cmp this-release "$installed"
    expect "and neither file of --try-skip" test ! -e "$drop_in" -a ! -e "$unit_file"
    a_new_pod_is_spared rolled-back
    touch stop-trying
    wait "$trier"
    expect "the entry could be run each of $(wc -l <tries) times" \
        test "$(cut -d ' ' -f 1 tries | sort -u)" = relabel-helper
}

deleting_the_daemon_set_is_enough() {
    local directory
    directory=/var/lib/kubelet/pods/$(ours get pods -o 'jsonpath={.items[0].metadata.uid}')
    delete_the_daemon_set
    eventually "kubelet has removed our pod's directory" test ! -e "$directory"
    create coredns unhooked
    eventually "a new pod starts, and meets the fault" has_logged unhooked 'permission denied'
    expect "no hook acted for it" not hook_logged unhooked
    expect "no container has failed for the hook" no_container_failed_for_us
    kubectl delete pod unhooked
    nothing_is_left
}
