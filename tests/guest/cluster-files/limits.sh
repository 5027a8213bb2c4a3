# shellcheck shell=bash disable=SC2154 # pods.sh sets tenths and uid, and steps.sh logs
# The scenario with OpenShift's cgroup settings, under which CRI-O starts a hook in the pod's cgroup.

pod_cgroup() { find /sys/fs/cgroup -type d -name "*pod${uid//-/_}.slice"; }
walk_tenths() { hook_logged "/$1 large: 404,001 changed" | grep -oP ' in \K[\d.]+(?= s)' | awk '{ printf "%d ", $1 * 10 }'; }

a_pods_limits_do_not_hold_the_walk() {
    local limits='s/resources: {}/resources: {limits: {cpu: 200m, memory: 32Mi}}/' free='' limited='' round
    # crun would need D-Bus to reach systemd. Kubelet takes its own cgroup driver from the engine.
    printf '[crio.runtime]\ncgroup_manager = "systemd"\ndefault_runtime = "runc"\n' >/etc/crio/crio.conf.d/20-systemd.conf
    switch_skipping_on
    restart_kubelet
    relabel-helper apply --no-undo --level s0:c1,c2 /srv/large

    for round in 1 2 3; do
        start_app free-$round large "$(labelling_ahead)"
        free+=$(walk_tenths free-$round)
        delete_pods
        start_app limited-$round large "$(labelling_ahead)" "$limits"
        limited+=$(walk_tenths limited-$round)
        expect "the pod has its CPU limit" grep '^20000 ' "$(pod_cgroup)/cpu.max"
        expect "conmon is under it" grep -q . "$(pod_cgroup)"/crio-conmon-*/cgroup.procs
        expect "nothing was killed for memory" grep -x 'oom_kill 0' "$(pod_cgroup)/memory.events"
        expect "the pod never came to its memory limit" grep -x 'max 0' "$(pod_cgroup)/memory.events"
        expect "it never crashed, and took $tenths tenths of a second" never_crashed limited-$round
        delete_pods
    done
    expect "each walk could leave" not hook_logged "stayed in the pod's cgroup"
    printf "\nSeconds of the hook's walk, median of 3: %s with no limit, %s with cpu: 200m and memory: 32Mi\n" \
        "$(median_and_range "$free")" "$(median_and_range "$limited")"
}
