# shellcheck shell=bash disable=SC2154 # steps.sh sets logs
# The scenarios in which CRI-O skips its own walk, and the pods' start times with and without that.

declare -A seconds

# The claim $1, on the guest's ext4, with $2 directories of a hundred files each.
make_claim() {
    mkdir "/srv/$1"
    seq -f "/srv/$1/d%.0f" 0 $(($2 - 1)) >directories
    xargs -r mkdir <directories
    awk '{ for (file = 0; file < 100; file++) print $0 "/f" file }' directories | xargs -r touch
    create claim "$1"
    bind_claim "$1"
}

# Starts the pod $1 on the claim $2 at the level $3, and notes how long it took to be ready.
# `kubectl wait` watches, so no polling interval is in the time.
start_app() {
    local started tenths
    create app "$1" "s/CLAIM/$2/" "s/LEVEL/$3/" "${@:4}"
    started=${EPOCHREALTIME/./}
    kubectl wait --for condition=Ready --timeout 300s "pod/$1" >/dev/null || fail "$1 did not start"
    tenths=$(((${EPOCHREALTIME/./} - started) / 100000))
    seconds[$1]=$((tenths / 10)).$((tenths % 10))
    uid=$(kubectl get pod "$1" -o 'jsonpath={.metadata.uid}')
}

# These ask about the volume $1 of the pod that started last.
crio_skipped() { grep -o "Skipping relabel for [^ ]*/$uid/volumes/[^ ]*/$1, as TrySkip[^\"]*" "$logs/crio"; }
crio_walked() { ! crio_skipped "$1"; }

is_all_at() { [[ -z $(find "$1" ! -context "system_u:object_r:container_file_t:$2" -print -quit) ]]; }
labels_and_times() { find "$@" -printf '%p %Z %C@\n'; }

stock_crio_walks_every_time() {
    local pod name claim categories
    kubectl delete pods --all --grace-period 1
    show relabel-helper uninstall
    make_claim empty 0
    make_claim large 1000
    # The first pod gives the volume a container's label, as any volume in use has.
    for pod in first:large:c1,c2 stock-empty:empty:c1,c2 stock-new:large:c3,c4 stock-same:large:c3,c4; do
        IFS=: read -r name claim categories <<<"$pod"
        start_app "$name" "$claim" "s0:$categories"
        expect "CRI-O walked for $name" crio_walked "$claim"
        kubectl delete pod "$name"
    done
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
    start_app skip-empty empty s0:c3,c4
    kubectl delete pod skip-empty
    start_app skip-same large s0:c3,c4
    expect "CRI-O skipped at the same level" crio_skipped large
    kubectl delete pod skip-same
    start_app skip-new large s0:c1,c2
    expect "CRI-O walked at a new one" crio_walked large
    kubectl delete pod skip-new
}

crio_skips_for_an_unedited_pod() {
    show kubectl apply --validate=false -k deploy/prelabel
    show kubectl label namespace kube-system selinux-relabel/prelabel=enabled
    eventually "the policy is in force" sh -c "sed 's/NAME\|CLAIM/probe/' app.yaml |
        kubectl create --validate=false --dry-run=server -o yaml -f - | grep 'name: selinux-relabel'"

    start_app ours-empty empty s0:c5,c6
    kubectl delete pod ours-empty

    # In descending order, as OpenShift writes a level.
    start_app ours-new large s0:c26,c5
    expect "the hook did the walk" hook_logged 'ours-new large: 101,001 changed'
    expect "CRI-O skipped at a new level" crio_skipped large
    expect "every label is right" is_all_at /srv/large s0:c5,c26
    kubectl delete pod ours-new

    touch before-the-pod
    start_app ours-same large s0:c26,c5
    expect "the hook saw only the top" hook_logged 'ours-same large: top right, not checked'
    expect "CRI-O skipped at the same level" crio_skipped large
    expect "no label was written" test -z "$(find /srv/large -cnewer before-the-pod -print -quit)"
    kubectl delete pod ours-same
}

show_start_times() {
    local row='%-34s %12s %12s %12s\n' set_up
    # shellcheck disable=SC2059 # one format for all rows
    {
        printf "\nSeconds from a pod's creation until it is ready; the large volume has 101,001 entries\n"
        printf "$row" '' 'empty volume' 'same level' 'new level'
        for set_up in 'stock:stock CRI-O' 'skip:--try-skip' 'ours:--try-skip and deploy/prelabel'; do
            printf "$row" "${set_up#*:}" "${seconds[${set_up%:*}-empty]}" \
                "${seconds[${set_up%:*}-same]}" "${seconds[${set_up%:*}-new]}"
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
