# shellcheck shell=bash
# An API server on loopback, for the cluster test and for those of deploy/.

# Keeps its files in the working directory, and its logs in $1. Further arguments go to the server.
start_apiserver() {
    ip link set lo up
    openssl genrsa -out accounts.key 2048 2>/dev/null
    printf '%s\n' throwaway,admin,admin,system:masters \
        provisioner,system:serviceaccount:kube-system:local-path-provisioner-service-account,local-path >tokens.csv

    etcd --data-dir etcd-data --unsafe-no-fsync &>"$1/etcd" &
    kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 \
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs \
        --token-auth-file=tokens.csv --service-cluster-ip-range=192.0.2.128/25 --allow-privileged \
        --service-account-issuer=https://localhost --service-account-key-file=accounts.key \
        --service-account-signing-key-file=accounts.key \
        --feature-gates=MutatingAdmissionPolicy=true \
        --runtime-config=admissionregistration.k8s.io/v1beta1=true "${@:2}" &>"$1/apiserver" &
}
