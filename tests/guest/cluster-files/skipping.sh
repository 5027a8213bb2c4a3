# shellcheck shell=bash disable=SC2154 # fleet-hook.sh sets drop_in
# The scenarios for the two means by which CRI-O skips its own walk: the drop-in and the init container.

labels_and_times() { find "$@" -printf '%p %Z %C@\n'; }
crio_has() { crio status config 2>>"$logs/crio-status" | grep -F "$1"; }

the_drop_in_changes_one_annotation() {
    local added='"io.kubernetes.cri-o.TrySkipVolumeSELinuxLabel" = "true"'
    crio status config >before 2>>"$logs/crio-status"
    show relabel-helper install --try-skip --label-ahead
    expect "status asks for a restart" grep 'on after a restart' <(relabel-helper status)
    restart_crio
    expect "status says that it is on" grep 'try skip  *on:' <(relabel-helper status)
    crio status config >after 2>>"$logs/crio-status"
    show diff before after || true
    expect "each handler has the annotation" test "$(grep -cF "$added" after)" = 2
    expect "nothing else has changed" diff <(grep -v 'default_annotations]' before) \
        <(grep -vF -e 'default_annotations]' -e "$added" after)
}

the_siblings_of_a_sub_path_do_not_change() {
    make_claim shared 3
    chcon -R system_u:object_r:container_file_t:s0:c70,c71 /srv/shared
    { labels_and_times /srv/shared -maxdepth 0 && labels_and_times /srv/shared/d2; } >before

    show kubectl label namespace kube-system selinux-relabel/prelabel=enabled
    eventually "a new pod gets the init container" is_admitted_with 'name: selinux-relabel'
    start_app tenant shared "$(at_level s0:c7,c8)" 's/subPath: ""/subPath: d0/'
    expect "the policy left the pod out" test -z "$(init_containers tenant)"
    kubectl label namespace kube-system selinux-relabel/prelabel-
    start_app by-hand shared "$(at_level s0:c9,c10)" 's/subPath: ""/subPath: d1/' "$(labelling_ahead)"
    expect "the hook left the volume" hook_logged 'by-hand shared: left alone: a pod mounts a subPath'

    expect "the first tenant has its part" is_all_at /srv/shared/d0 s0:c7,c8
    expect "the second has its own" is_all_at /srv/shared/d1 s0:c9,c10
    expect "the top and the sibling are untouched" diff before \
        <(labels_and_times /srv/shared -maxdepth 0 && labels_and_times /srv/shared/d2)
    delete_pods
}

# One attempt reaches at most 2,000 of 5,051 entries.
a_walk_outlasts_several_timeouts() {
    local attempts
    make_claim slow 50
    chcon -R system_u:object_r:container_file_t:s0:c70,c71 /srv/slow
    show relabel-helper install --label-ahead --timeout 4 --max-rate 500

    start_app patient slow "$(at_level s0:c11,c12)" "$(running '/bin/busybox du -s /data && echo all-readable')" "$(labelling_ahead)"
    attempts=$(hook_logged 'patient slow: .* changed.* at s0:' | tee /dev/stderr | wc -l)
    expect "the walk took several attempts: $attempts" test "$attempts" -gt 1
    # Or else CRI-O would have hidden an unfinished walk behind its own.
    expect "CRI-O skipped" crio_skipped slow
    eventually "the app could reach every entry as it started" has_logged patient all-readable
    expect "it never crashed" never_crashed patient
    expect "every label is right" is_all_at /srv/slow s0:c11,c12
    delete_pods
    switch_hook_off
}

# As an upgrade of CRI-O's package does. With a stale copy of its default handler, CRI-O would not start.
the_drop_in_follows_a_moved_runtime() {
    local original=/etc/crio/crio.conf.d/10-crun.conf
    printf '[crio.runtime.runtimes.crun]\nruntime_path = "/usr/bin/crun"\nruntime_root = "/run/crun"\n' >$original
    switch_skipping_on
    expect "the drop-in has the old path" grep -F /usr/bin/crun "$drop_in"

    mv /usr/bin/crun /usr/local/bin
    sed -i s,/usr/bin/crun,/usr/local/bin/crun, $original
    echo 'no_sync_log = true' >>$original
    restart_crio
    expect "CRI-O has the new path" crio_has /usr/local/bin/crun
    expect "and the new setting, in both handlers" test "$(crio_has 'no_sync_log = true' | wc -l)" = 2
    expect "status is content" grep '^ok .*try skip  *on:' <(relabel-helper status)
    start_app moved empty "$(at_level "$(level_of /srv/empty)")"
    delete_pods
    start_app again empty "$(at_level "$(level_of /srv/empty)")"
    expect "CRI-O still skips" crio_skipped empty
    delete_pods
}

crio_starts_without_our_binary() {
    mv /usr/bin/relabel-helper /usr/bin/elsewhere
    restart_crio
    expect "the drop-in, which nobody could renew, has gone" test ! -e "$drop_in"
    mv /usr/bin/elsewhere /usr/bin/relabel-helper
    restart_crio
    expect "it is back with the binary" crio_has TrySkipVolumeSELinuxLabel

    show dpkg -r relabel-helper
    expect "the package has left nothing in the node's configuration" \
        test -z "$(find /etc /usr/share/containers -name '*relabel-helper*')"
    restart_crio
    expect "CRI-O has stopped skipping" not crio_has '"io.kubernetes.cri-o.TrySkipVolumeSELinuxLabel" = "true"'
    dpkg -i ./*.deb >/dev/null
}

# The path of docs/openshift.md, with a level that is spelled as it is there.
a_pod_in_crios_walk_is_helped_through() {
    start_controllers
    show helm install selinux-relabel deploy/chart -n selinux-relabel --create-namespace --set hook=true,trySkip=true
    expect "it has rolled out" ours rollout status daemonset/selinux-relabel --timeout 300s
    eventually "the drop-in is written" test -e "$drop_in"
    restart_crio
    expect "status says that CRI-O skips" grep 'try skip *on: ' <(on_node status)

    create_app stuck large "$(at_level s0:c27,c6)"
    eventually "CRI-O is walking" grep -q 'Creating container: kube-system/stuck/app' "$logs/crio"
    show on_node apply --pod kube-system/stuck
    wait_for stuck
    kubectl delete pod stuck
    start_app successor large "$(at_level s0:c27,c6)"
    expect "CRI-O skipped for its successor" crio_skipped large
    expect "every label is right" is_all_at /srv/large/ s0:c6,c27

    show helm upgrade selinux-relabel deploy/chart -n selinux-relabel --reset-then-reuse-values --set trySkip=false
    eventually "the drop-in is gone" test ! -e "$drop_in"
    uninstall_the_chart
    restart_crio
    delete_pods
    stop_controllers
}
