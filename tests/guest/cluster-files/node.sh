# shellcheck shell=bash disable=SC2154 # steps.sh sets logs, and the engine's file sets socket
# Starts the cluster of one node.

export KUBECONFIG=$PWD/kubeconfig

start_cluster() {
    mount /dev/vdc /srv
    chcon system_u:object_r:var_t:s0 /srv
    mkdir -p "$logs" /etc/cni/net.d /srv/image/bin /var/lib/kubelet/pods
    chcon -R -t var_lib_t /var/lib/kubelet
    install programs/* /usr/local/bin
    if is_fedoras; then restorecon -R /usr/local/bin; fi
    cp cni.conflist /etc/cni/net.d
    start_apiserver "$logs"
    # Kubelet reports no address until the node has the one that it is given.
    ip address add 192.0.2.1/32 dev lo

    cp /usr/local/bin/coredns /bin/busybox /srv/image/bin
    ln -s busybox /srv/image/bin/sh
    tar -cf image.tar -C /srv/image .
    start_engine image.tar 'CMD ["/bin/busybox","sleep","1000000"]'
    load_image shipped.tar

    eventually "the API server is ready" kubectl get --raw /readyz
    eventually "its namespaces exist" kubectl get namespace kube-system
    kubectl create --validate=false -f objects.yaml >/dev/null
    mount --make-private /sys/fs/selinux
}

# With a selinuxfs that is `ro`, kubelet takes SELinux for off and asks for no relabel. Further
# arguments go to kubelet.
start_kubelet() {
    unshare --mount --propagation unchanged sh -c "mount -o remount,bind,$1 /sys/fs/selinux &&
        exec kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip 192.0.2.1 \
            --container-runtime-endpoint unix://$socket ${*:2}" &>>"$logs/kubelet" &
    kubelet=$!
    eventually "the node has joined" kubectl get node node1
    expect_domain kubelet kubelet_t
}

# On Fedora's policy, the program $1 must run in the domain $2 as it does on a node. The reference
# policy's domains are too tight for a cluster, so there it runs unconfined.
expect_domain() {
    if is_fedoras; then eventually "$1 runs as $2" runs_as "$1" "$2"; fi
}

runs_as() { [[ $(ps -o label= -C "$1") == *":$2:"* ]]; }

# shellcheck disable=SC2120 # some callers have flags for it
restart_kubelet() {
    kill "$kubelet"
    wait "$kubelet" || true
    start_kubelet rw "$@"
    eventually "kubelet is up" busybox wget -q -O - http://127.0.0.1:10248/healthz
}

# Only what a DaemonSet needs, and the controllers that $1 adds. Nothing takes away the taint that a new node has.
start_controllers() {
    kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
        --controllers "daemonset,namespace${1:-}" &>"$logs/controllers" &
    controllers=($!)
    kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 &>"$logs/scheduler" &
    controllers+=($!)
}

stop_controllers() {
    kill "${controllers[@]}"
    wait "${controllers[@]}" || true
}
