# shellcheck shell=bash
# The scenarios in which the DaemonSet gives CRI-O the hook and takes it away. Kubelet asks for no
# relabel and --repair is off, so only the hook can spare a pod.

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

a_new_pod_is_spared() {
    create coredns "$1"
    eventually "$1 serves" has_logged "$1" CoreDNS-
    expect "it never crashed" never_crashed "$1"
    expect "the hook labelled its volume" hook_logged "$1 config-volume: [0-9]+ changed"
    kubectl delete pod "$1" --wait=false
}

the_hook_is_installed() {
    keep_trying_the_entry &
    trier=$!
    switch_off repair
    switch_on hook
    roll_out
    expect "the entry runs the copy" grep -F "$installed" "$entry"
    a_new_pod_is_spared installed
    eventually "the hook's runs are counted" has_metric 'hook_runs_total\{outcome="ok"\} [1-9]'
}

the_hook_is_upgraded_and_rolled_back() {
    local version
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
}

the_hook_goes_away() {
    install -D /dev/null "$drop_in"
    switch_off hook
    roll_out
    expect "the entry is gone" test ! -e "$entry"
    expect "a drop-in that the DaemonSet did not write stays" rm "$drop_in"
    touch stop-trying
    wait "$trier"
    expect "the entry could be run each of $(wc -l <tries) times" \
        test "$(cut -d ' ' -f 1 tries | sort -u)" = relabel-helper
    expect "no container failed to be created" \
        test -z "$(kubectl get events --all-namespaces --field-selector reason=Failed -o name)"

    "$installed" install
    rm -r "${installed%/*}"
    create coredns unhooked
    eventually "with an entry whose binary has gone, a pod starts and meets the fault" has_logged unhooked 'permission denied'
    rm "$entry"
    kubectl delete pod unhooked
}
