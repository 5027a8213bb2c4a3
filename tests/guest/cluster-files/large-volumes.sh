# shellcheck shell=bash disable=SC2154 # steps.sh sets logs
# The scenarios in which CRI-O skips its own walk, and the pods' start times with and without that.

# For each cell of the table of start times, the tenths of a second that its pods took.
declare -A samples

# The claim $1, on the guest's ext4, with $2 directories of a hundred files each.
make_claim() {
    mkdir "/srv/$1"
    seq -f "/srv/$1/d%.0f" 0 $(($2 - 1)) >directories
    xargs -r mkdir <directories
    awk '{ for (file = 0; file < 100; file++) print $0 "/f" file }' directories | xargs -r touch
    create claim "$1"
    bind_claim "$1"
}

# Starts the pod $1 on the claim $2 at the level $3, and sets `tenths` to how long it took to be ready.
# `kubectl wait` watches, so no polling interval is in the time.
start_app() {
    local started
    create app "$1" "s/CLAIM/$2/" "s/LEVEL/$3/" "${@:4}"
    started=${EPOCHREALTIME/./}
    kubectl wait --for condition=Ready --timeout 300s "pod/$1" >/dev/null || fail "$1 did not start"
    tenths=$(((${EPOCHREALTIME/./} - started) / 100000))
    uid=$(kubectl get pod "$1" -o 'jsonpath={.metadata.uid}')
}

# These ask about the volume $1 of the pod that started last.
crio_skipped() { grep -o "Skipping relabel for [^ ]*/$uid/volumes/[^ ]*/$1, as TrySkip[^\"]*" "$logs/crio"; }
crio_walked() { ! crio_skipped "$1"; }

is_all_at() { [[ -z $(find "$1" ! -context "system_u:object_r:container_file_t:$2" -print -quit) ]]; }
labels_and_times() { find "$@" -printf '%p %Z %C@\n'; }

# For the cell $1, starts a pod on the claim $2 at each of the levels from $4 on, and deletes it again.
# In between, the function $3 must hold for the claim and the pod's name.
time_starts() {
    local cell=$1 claim=$2 check=$3 level number=0
    for level in "${@:4}"; do
        number=$((number + 1))
        start_app "$cell-$number" "$claim" "$level"
        samples[$cell]+="$tenths "
        expect "${check//_/ } for $cell-$number" "$check" "$claim" "$cell-$number"
        kubectl delete pod "$cell-$number"
    done
}

the_hook_did_the_walk() { hook_logged "$2 $1: 101,001 changed" && crio_skipped "$1"; }
nobody_walked() { hook_logged "$2 $1: top right, not checked" && crio_skipped "$1"; }

stock_crio_walks_every_time() {
    kubectl delete pods --all --grace-period 1
    show relabel-helper uninstall
    make_claim empty 0
    make_claim large 1000
    # The first pod gives the volume a container's label, as any volume in use has.
    time_starts first large crio_walked s0:c1,c2
    time_starts stock-empty empty crio_walked s0:c1,c2{,,}
    time_starts stock-new large crio_walked s0:c3,c{6,5,4}
    time_starts stock-same large crio_walked s0:c3,c4{,,}
    expect "every label is right" is_all_at /srv/large s0:c3,c4
}

the_drop_in_changes_one_annotation() {
    local added='"io.kubernetes.cri-o.TrySkipVolumeSELinuxLabel" = "true"'
    crio status config >before 2>>"$logs/crio-status"
    show relabel-helper install --try-skip
    expect "status asks for a restart" grep 'on after a restart' <(relabel-helper status)
    restart_crio
    expect "status says that it is on" grep 'try skip  *on:' <(relabel-helper status)
    crio status config >after 2>>"$logs/crio-status"
    show diff before after || true
    expect "each handler has the annotation" test "$(grep -cF "$added" after)" = 2
    expect "nothing else has changed" diff <(grep -v 'default_annotations]' before) \
        <(grep -vF -e 'default_annotations]' -e "$added" after)
}

the_drop_in_alone_spares_the_same_level() {
    time_starts skip-empty empty crio_skipped s0:c1,c2{,,}
    time_starts skip-same large crio_skipped s0:c3,c4{,,}
    time_starts skip-new large crio_walked s0:c1,c{4,3,2}
}

crio_skips_for_an_unedited_pod() {
    show kubectl apply --validate=false -k deploy/prelabel
    show kubectl label namespace kube-system selinux-relabel/prelabel=enabled
    eventually "the policy is in force" sh -c "sed 's/NAME\|CLAIM/probe/' app.yaml |
        kubectl create --validate=false --dry-run=server -o yaml -f - | grep 'name: selinux-relabel'"

    time_starts ours-empty empty crio_skipped s0:c5,c6{,,}
    # In descending order, as OpenShift writes a level.
    time_starts ours-new large the_hook_did_the_walk s0:c{24,25,26},c5
    expect "every label is right" is_all_at /srv/large s0:c5,c26

    touch before-the-pods
    time_starts ours-same large nobody_walked s0:c26,c5{,,}
    expect "no label was written" test -z "$(find /srv/large -cnewer before-the-pods -print -quit)"
}

median_and_range() {
    xargs -n 1 <<<"${samples[$1]}" | sort -n | xargs |
        awk '{ printf "%.1f (%.1f to %.1f)", $2 / 10, $1 / 10, $3 / 10 }'
}

show_start_times() {
    local row='%-31s %21s %21s %21s\n' set_up
    # shellcheck disable=SC2059 # one format for all rows
    {
        printf "\nSeconds from a pod's creation until it is ready, median of 3; the large volume has 101,001 entries\n"
        printf "$row" '' 'empty volume' 'same level' 'new level'
        for set_up in 'stock:stock CRI-O' 'skip:--try-skip' 'ours:--try-skip and deploy/prelabel'; do
            printf "$row" "${set_up#*:}" "$(median_and_range "${set_up%:*}-empty")" \
                "$(median_and_range "${set_up%:*}-same")" "$(median_and_range "${set_up%:*}-new")"
        done
    }
}

the_siblings_of_a_sub_path_do_not_change() {
    local by_hand='{name: selinux-relabel, image: "localhost/lab:1", command: [/bin/busybox, "true"]}'
    make_claim shared 3
    chcon -R system_u:object_r:container_file_t:s0:c70,c71 /srv/shared
    { labels_and_times /srv/shared -maxdepth 0 && labels_and_times /srv/shared/d2; } >before

    start_app tenant shared s0:c7,c8 's/subPath: ""/subPath: d0/'
    expect "the policy left the pod out" test -z "$(init_containers tenant)"
    start_app by-hand shared s0:c9,c10 's/subPath: ""/subPath: d1/' "s|initContainers: \[|&$by_hand|"
    expect "the hook left the volume" hook_logged 'by-hand shared: left alone: a pod mounts a subPath'

    expect "the first tenant has its part" is_all_at /srv/shared/d0 s0:c7,c8
    expect "the second has its own" is_all_at /srv/shared/d1 s0:c9,c10
    expect "the top and the sibling are untouched" diff before \
        <(labels_and_times /srv/shared -maxdepth 0 && labels_and_times /srv/shared/d2)
    kubectl delete pod tenant by-hand
}

# One attempt reaches at most 2,000 of 5,051 entries.
a_walk_outlasts_several_timeouts() {
    local attempts first_act='/bin/busybox du -s /data \&\& echo all-readable; exec /bin/busybox sleep 1000000'
    make_claim slow 50
    chcon -R system_u:object_r:container_file_t:s0:c70,c71 /srv/slow
    show relabel-helper install --timeout 4 --max-rate 500

    start_app patient slow s0:c11,c12 "s|command: .*|command: [/bin/busybox, sh, -c, \"$first_act\"]|"
    attempts=$(hook_logged 'patient slow: .* changed.* at s0:' | tee /dev/stderr | wc -l)
    expect "the walk took several attempts: $attempts" test "$attempts" -gt 1
    # Or else CRI-O would have hidden an unfinished walk behind its own.
    expect "CRI-O skipped" crio_skipped slow
    eventually "the app could reach every entry as it started" has_logged patient all-readable
    expect "it never crashed" never_crashed patient
    expect "every label is right" is_all_at /srv/slow s0:c11,c12
}
