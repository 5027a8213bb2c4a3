# shellcheck shell=bash disable=SC2154 # steps.sh sets logs, pods.sh tenths, and the engine's file engine
# The life of a volume of local-path-provisioner's, with only Helm and kubectl. If the provisioner is not there,
# the test makes its helper pods and volumes in its place.

store=/srv/local-path
account=local-path-provisioner-service-account

has_the_provisioner() { [[ -e programs/local-path-provisioner ]]; }
as_the_provisioner() { kubectl --token provisioner "$@"; }

set_up_local_path() {
    # As kubelet makes it in /opt.
    mkdir $store
    chcon -t usr_t $store
    kubectl create --validate=false -f local-path.yaml >/dev/null
    show helm install selinux-relabel deploy/chart -n selinux-relabel --create-namespace --set "hook=true,hostVolumes={$store}"
    expect "it has rolled out" ours rollout status daemonset/selinux-relabel --timeout 300s
    [[ $engine == CRI-O ]] || have_nri
    switch_levels_on
    if has_the_provisioner; then
        kubectl taint node node1 node.kubernetes.io/not-ready- || true
        sed 's/throwaway/provisioner/' kubeconfig >provisioners
        local-path-provisioner start --kubeconfig provisioners --namespace kube-system \
            --helper-image localhost/lab:1 --health-port 0 &>"$logs/provisioner" &
    fi
}

# Runs the provisioner's helper for the action $1 on the volume $2, with the command $3.
run_the_helper() {
    as_the_provisioner create --validate=false -f - <<EOF
apiVersion: v1
kind: Pod
metadata: {name: helper-pod-$1-$2}
spec:
  nodeName: node1
  dnsPolicy: Default
  restartPolicy: Never
  serviceAccountName: $account
  containers:
    - {name: helper, image: "localhost/lab:1", command: [/bin/busybox, $3, $store/$2], volumeMounts: [{name: data, mountPath: $store}]}
  volumes: [{name: data, hostPath: {path: $store/, type: DirectoryOrCreate}}]
EOF
    expect "the helper has succeeded" kubectl wait --for jsonpath=.status.phase=Succeeded --timeout 200s "pod/helper-pod-$1-$2"
    kubectl delete pod "helper-pod-$1-$2" --wait=false
}

# Makes the claim $1 on a volume of the kind $2, and sets `volume` to its directory.
provision() {
    if has_the_provisioner; then
        kubectl create --validate=false -f - <<EOF
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: $1, annotations: {volume.kubernetes.io/selected-node: node1, volumeType: $2}}
spec: {storageClassName: local-path, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
EOF
        expect "the claim is bound" kubectl wait --for jsonpath=.status.phase=Bound --timeout 300s "pvc/$1"
        volume=$(echo $store/*_"$1")
    else
        run_the_helper create "$1" mkdir
        volume=$store/$1
        create claim "$1" "s|local: .*|$2: {path: $volume}|"
        expect "the claim is bound" kubectl wait --for jsonpath=.status.phase=Bound --timeout 300s "pvc/$1"
    fi
}

a_volume_lives_and_is_deleted() {
    local name=${1,,}
    provision "$name" "$1"
    expect "the directory itself is open" test "$(stat -c %C $store)" = system_u:object_r:container_file_t:s0
    start_app writer "$name" "$(running 'echo secret >/data/file')"
    eventually "the first pod has written its file" can_open writer /data/file
    expect "the volume has the namespace's level" test "$(level_of "$volume")" = "$level"
    kubectl delete pod writer

    start_app recreated "$name"
    start_app beside "$name"
    expect "a recreated pod can use it" can_open recreated /data/file
    expect "and so can one beside it" can_open beside /data/file
    create app thief "s|persistentVolumeClaim: .*}}|hostPath: {path: $volume}}|" 's/{name: thief}/{name: thief, namespace: other}/'
    kubectl --namespace other wait --for condition=Ready --timeout 300s pod/thief
    expect "a pod of another namespace cannot" not kubectl --namespace other exec thief -- /bin/busybox cat /data/file
    expect "and takes it from nobody" can_open beside /data/file
    kubectl --namespace other delete pod thief
    delete_pods

    if has_the_provisioner; then
        kubectl delete pvc "$name"
    else
        run_the_helper delete "$name" 'rm, -r'
    fi
    eventually "the volume is deleted" test ! -e "$volume"
}

a_host_path_volume_lives_and_is_deleted() { a_volume_lives_and_is_deleted hostPath; }
a_local_volume_lives_and_is_deleted() { a_volume_lives_and_is_deleted local; }

# The large volume moves into the store, as an old one that has another pod's level.
a_host_path_volume_is_walked_once() {
    local name
    mv /srv/large $store/large
    ln -s $store/large /srv/large
    mkdir $store/empty
    for name in large empty; do
        create claim "host-$name" "s|local: .*|hostPath: {path: $store/$name}|"
        kubectl wait --for jsonpath=.status.phase=Bound --timeout 300s "pvc/host-$name"
    done
    time_a_set_up 'levels, the hook, host-volumes' host- hook nobody
    rm /srv/large
    mv $store/large /srv/large
}
