# shellcheck shell=bash disable=SC2154 # fleet-hook.sh sets entry and installed
# The scenarios that go from the release in previous/ to this one and back, as the changelog says to.
# Each release passes over the other's checkpoint, and must still finish its walk.
# Kubelet asks for no relabel, so only the hook can spare a pod.

# These take the path of the binary to use.
leave_a_record() {
    mkdir -p /srv/host/site
    chcon -R system_u:object_r:var_t:s0 /srv/host
    show "$1" apply --shared /srv/host
}

the_record_is_undone() {
    show "$1" undo "$("$1" undo --list --json | jq -r 'first(.runs[] | select(.trees[0].path == "/srv/host")).run')"
    expect "the old labels are back" test "$(stat -c %C /srv/host{,/site} | uniq)" = system_u:object_r:var_t:s0
}

the_walk_is_finished() {
    start_app whole half "$(at_level s0:c11,c12)"
    expect "the hook has finished the volume" is_all_at /srv/half s0:c11,c12
    delete_pods
}

is_in_order() {
    expect "the node has $2" test "$("$1" --version)" = "relabel-helper $2"
    restart_crio
    expect "CRI-O skips" crio_has '"io.kubernetes.cri-o.TrySkipVolumeSELinuxLabel" = "true"'
    the_record_is_undone "$1"
    the_walk_is_finished
    a_new_pod_is_spared "spared-$SECONDS"
    "$1" status --json | jq -c '.checks[] | select(.ok | not)' | tee problems || true
    expect "status misses at most the reference policy's module" test "$(jq -r .name problems)" = "$(is_fedoras || echo policy)"
}

leave_work_behind() {
    leave_a_record "$1"
    chcon -R system_u:object_r:container_file_t:s0:c70,c71 /srv/half
    "$1" apply --level s0:c11,c12 --no-undo --max-rate 100 --timeout 3 /srv/half || [[ $? == 5 ]]
    expect "the top is marked" grep -E '^root:|:s0-s0:c11,c12' <(stat -c %C /srv/half)
    expect "there is a checkpoint" grep . <(ls /run/selinux-relabel/checkpoints)
}

prepare_the_upgrades() {
    old=$(dpkg-deb --field previous/*.deb Version)
    new=$(dpkg-deb --field ./*.deb Version)
    make_claim half 20
    load_image previous/relabel-helper.tar
}

the_package_is_upgraded_and_rolled_back() {
    show dpkg -i previous/*.deb
    show relabel-helper install --try-skip --namespace 'kube-*'
    cp "$entry" entry
    restart_crio
    a_new_pod_is_spared before
    leave_work_behind relabel-helper

    show dpkg -i ./*.deb
    is_in_order relabel-helper "$new"
    expect "the hook's entry is as it was" cmp entry "$entry"
    leave_work_behind relabel-helper

    show relabel-helper install --try-skip --namespace 'kube-*'
    show dpkg -i previous/*.deb
    show relabel-helper install --try-skip --namespace 'kube-*'
    is_in_order relabel-helper "$old"
    show dpkg -r relabel-helper
}

# Applies the manifests in $1 with the settings that follow.
# shellcheck disable=SC2034 # roll_out reads overlay
roll_out_with() {
    local setting overlay=rolled/${overlay#*/}
    rm -rf rolled
    cp -r "$1" rolled
    for setting in "${@:2}"; do switch_on "$setting"; done
    roll_out
}

the_daemon_set_is_upgraded_and_rolled_back() {
    roll_out_with previous/deploy hook try-skip
    restart_crio
    leave_work_behind "$installed"

    create coredns during-the-upgrade
    roll_out_with deploy hook try-skip
    comes_to_serve during-the-upgrade
    is_in_order "$installed" "$new"
    leave_work_behind "$installed"

    roll_out_with previous/deploy hook try-skip
    is_in_order "$installed" "$old"

    delete_the_daemon_set
    nothing_is_left
    restart_crio
}

# On containerd, 0.3.0 had the hook in a base spec, and repairs from the DaemonSet.
the_base_spec_keeps_working_and_is_left() {
    local base_spec='[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        base_runtime_spec = "/etc/containerd/spec.json"'
    show dpkg -i previous/*.deb
    relabel-helper install --containerd --timeout 600 >hooks.json
    ctr oci spec | jq 'del(.process.rlimits) + input' - hooks.json >/etc/containerd/spec.json
    restart_engine "$base_spec"
    roll_out_with previous/deploy repair
    leave_a_record relabel-helper
    a_new_pod_is_spared before

    create coredns during-the-upgrade
    show dpkg -i ./*.deb
    roll_out_with deploy hook
    comes_to_serve during-the-upgrade
    a_new_pod_is_spared by-the-base-spec
    expect "status says that the hook is installed" is_in_force
    the_record_is_undone relabel-helper

    restart_engine
    show dpkg -r relabel-helper
    create coredns without-the-base-spec
    have_nri
    comes_to_serve without-the-base-spec
    a_new_pod_is_spared by-nri

    create coredns during-the-rollback
    roll_out_with previous/deploy repair
    comes_to_serve during-the-rollback
    expect "no container has failed for the hook" no_container_failed_for_us
    delete_the_daemon_set
    nothing_is_left
}

a_fleet_moves_from_kustomize_to_the_chart() {
    if [[ $engine == CRI-O ]]; then roll_out_with previous/deploy hook try-skip; else roll_out_with previous/deploy repair; fi
    sed -i 's|# \(- ../settings/v1beta1\)|\1|' rolled/levels/kustomization.yaml
    show kubectl apply --validate=false -k rolled/levels

    create coredns during-the-move
    example ../CHANGELOG take-ownership | sed 's|oci://[^ ]*|deploy/chart|' >pasted
    show bash -ex pasted
    is_covered_after the-move
    expect "the pod runs the new release" test "$(on_node --version)" = "relabel-helper $new"
    [[ $engine != CRI-O ]] || expect "the drop-in is still there" test -e "$drop_in"
    helm_uninstalls_it
    expect "Helm had taken the policies over" has_policies ''
}
