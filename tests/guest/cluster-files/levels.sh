# shellcheck shell=bash disable=SC2154 # steps.sh sets logs, and csi.sh driver
# The scenarios in which a namespace that has pods already is given a level.

# Neither acts on a namespace that has not asked.
add_the_admission_policies() {
    local policy
    for policy in levels prelabel; do
        sed -i 's|# \(- ../settings/v1beta1\)|\1|' deploy/$policy/kustomization.yaml
        show kubectl apply --validate=false -k deploy/$policy
    done
}

is_admitted_with() { sed 's/NAME\|CLAIM/probe/' app.yaml | kubectl create --validate=false --dry-run=server -o yaml -f - >admitted && grep -q "$1" admitted; }
is_admitted_without() { ! is_admitted_with "$1" && [[ -s admitted ]]; }

# With an argument, the namespace's annotation pins that level.
switch_levels_on() {
    [[ -z ${1:-} ]] || show kubectl annotate namespace kube-system "selinux-relabel/level=$1"
    show kubectl label namespace kube-system selinux-relabel/levels=enabled
    eventually "a new pod gets a level" is_admitted_with "level: ${1:-s0:c}"
    level=$(grep -oPm 1 'level: \K.*' admitted)
}

switch_levels_off() {
    kubectl label namespace kube-system selinux-relabel/levels-
    kubectl annotate namespace kube-system selinux-relabel/level-
    eventually "a new pod gets no level" is_admitted_without level:
}

# The engine relabels for each new pod, so an old one loses the volume, as it would have without us.
a_rollout_takes_the_volume_once() {
    start_app old modest
    switch_levels_on
    expect "the old pod runs on" can_open old /data/d0/f0
    start_app new modest
    expect "the volume has the namespace's level, $level" is_all_at /srv/modest "$level"
    expect "the old pod has lost it" not can_open old /data/d0/f0
    start_app newer modest
    expect "a later pod can use it" can_open newer /data/d0/f0
    expect "and takes it from nobody" can_open new /data/d0/f0
    start_app backup modest 's/^      tty: true/&\n      securityContext: {privileged: true}/'
    expect "nor does a privileged pod" is_all_at /srv/modest "$level"
    delete_pods
    switch_levels_off
}

a_pinned_level_takes_nothing() {
    start_app old modest
    switch_levels_on "$(level_of /srv/modest)"
    start_app new modest
    expect "the new pod can use the volume" can_open new /data/d0/f0
    expect "and so can the old" can_open old /data/d0/f0
    delete_pods
    switch_levels_off
}

a_dropped_option_is_named_and_repaired() {
    local watcher
    switch_levels_on
    create_app dropped csi-modest "$(running '/bin/busybox cat /data/d0/f0 && echo readable')"
    eventually "the pod is denied" has_logged dropped 'Permission denied'
    show relabel-helper check --pod kube-system/dropped >report || true
    show relabel-helper explain --pod kube-system/dropped >explanation || true
    cat report explanation
    expect "check names the driver and the option" grep -q "$driver.*context=" report
    expect "so does explain" grep -q "$driver.*context=" explanation
    relabel-helper watch --repair --interval 5 &>"$logs/watch" &
    watcher=$!
    eventually "watch has repaired it" has_logged dropped readable
    kill $watcher
    wait $watcher
    expect "every label is right" is_all_at /srv/modest "$level"
    delete_pods
    switch_levels_off
}

conflict_of() { kubectl get events --field-selector "involvedObject.name=$1" -o 'jsonpath={.items[*].message}' | grep -i 'conflicting SELinux'; }

with_the_gate_a_new_pod_waits_for_the_old() {
    restart_kubelet --feature-gates=SELinuxMount=true
    eventually "the driver is registered" is_registered
    switch_hook_on
    make_csi_claim csi-common modest ReadWriteMany
    start_app before-the-level csi-common
    switch_levels_on
    create_app waiting csi-common
    eventually "kubelet refuses to mount it for the new pod" conflict_of waiting
    conflict_of waiting | tee /dev/stderr | relabel-helper explain || true
    expect "the old pod keeps the volume" can_open before-the-level /data/d0/f0
    kubectl delete pod before-the-level
    wait_for waiting
    start_app beside csi-common
    expect "the hook labelled the volume" hook_logged 'waiting csi-common: 203 changed'
    expect "the new pod can use it" can_open waiting /data/d0/f0
    expect "and so can one beside it" can_open beside /data/d0/f0
    delete_pods

    # In descending order, as OpenShift spells a level.
    start_app descending csi-common "$(at_level s0:c26,c5)"
    create_app ascending csi-common "$(at_level s0:c5,c26)"
    eventually "kubelet takes another spelling for another level" conflict_of ascending
    conflict_of ascending | relabel-helper explain >explanation || true
    expect "explain names that cause" grep -i spell explanation
    delete_pods
    switch_levels_off
    switch_hook_off
    restart_kubelet
}
