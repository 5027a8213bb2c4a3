# shellcheck shell=bash disable=SC2154 # pods.sh sets tenths, levels.sh level, and the engine's file engine
# How long an unedited pod takes to start with each set-up, and who walks its volume.

set_ups=() timed=0
# For each cell of the table, the tenths of a second that its pods took.
declare -A samples
# A file deep in the large volume. Only a walk would mend its label.
canary=/srv/large/d2000/f50

was_walked() { [[ $(stat -c %C $canary) == *:container_file_t:* ]]; }

# For the cell $1, starts a pod on the claim $2, checks that it can open $3, and deletes it.
time_a_start() {
    pod=timed-$((++timed))
    start_app "$pod" "$2"
    samples[$1]+="$tenths "
    can_open "$pod" "$3" || fail "$pod cannot open $3"
    delete_pods >/dev/null
}

# Fills the row $1. $2 is the prefix of its claims, $3 says who walks for the first pod, and $4 for
# each later one: engine, hook or nobody. The two volumes take turns, so that a drift hits both alike.
time_a_set_up() {
    set_ups+=("$1")
    time_a_walk "$1 first" "$2large" "$3"
    for _ in 1 2 3; do
        time_a_start "$1 empty" "$2empty" /data
        time_a_walk "$1 later" "$2large" "$4"
    done
    chcon --reference /srv/large/ $canary
    expect "every label is right" is_all_at /srv/large/ "$(level_of /srv/large/)"
}

time_a_walk() {
    local walker=nobody
    chcon -t var_lib_t $canary
    time_a_start "$1" "$2" /data/d3999/f99
    if was_walked; then walker=engine; fi
    if hook_logged "/$pod ${2#host-}: 404,001 changed"; then
        walker=hook
        # An engine that walks first leaves the hook nothing to change, but CRI-O comes after an init container.
        [[ $2 == *-* ]] || crio_skipped "$2" || fail "CRI-O walked for $pod too"
    fi
    expect "$3 walked for $pod, which took $tenths tenths of a second" test $walker = "$3"
}

the_engine_walks_for_every_pod() {
    # As a volume in use, it has some pod's label, and is in the kernel's cache.
    show relabel-helper apply --no-undo --level s0:c1,c2 /srv/large
    time_a_set_up "$engine as it comes" '' engine engine
}

a_level_alone_does_not_stop_containerd() {
    switch_levels_on
    time_a_set_up 'levels' '' engine engine
    switch_levels_off
}

with_a_level_crio_walks_once() {
    switch_skipping_on
    switch_levels_on
    time_a_set_up 'levels, --try-skip' '' engine nobody
    switch_levels_off
}

with_the_init_container_only_the_hook_walks() {
    show kubectl label namespace kube-system selinux-relabel/prelabel=enabled
    eventually "a new pod gets the init container" is_admitted_with 'name: selinux-relabel'
    time_a_set_up 'prelabel, --try-skip' '' hook hook
    kubectl label namespace kube-system selinux-relabel/prelabel-
    eventually "a new pod gets none" is_admitted_without 'name: selinux-relabel'
    switch_hook_off
}

with_selinux_mount_the_hook_walks_once() {
    switch_hook_on
    # Another level than the volume may have from an earlier row.
    switch_levels_on s0:c5,c26
    time_a_set_up 'levels, seLinuxMount, the hook' csi- hook nobody
    switch_levels_off
    switch_hook_off
}

median_and_range() {
    xargs -n 1 <<<"$1" | sort -n | xargs |
        awk '{ printf "%.1f", $((NF + 1) / 2) / 10 } NF > 1 { printf " (%.1f to %.1f)", $1 / 10, $NF / 10 }'
}

show_start_times() {
    local row='%-31s %21s %21s %21s\n' set_up
    # shellcheck disable=SC2059 # one format for all rows
    {
        printf "\nSeconds until an unedited pod is ready on $engine, median of 3; the large volume has 400,000 files\n"
        printf "$row" '' 'empty volume' 'large, first pod' 'large, later pods'
        for set_up in "${set_ups[@]}"; do
            printf "$row" "$set_up" "$(median_and_range "${samples[$set_up empty]}")" \
                "$(median_and_range "${samples[$set_up first]}")" "$(median_and_range "${samples[$set_up later]}")"
        done
    }
}
