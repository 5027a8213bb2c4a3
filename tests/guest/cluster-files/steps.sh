# shellcheck shell=bash
# How the cluster test runs a scenario, waits, and fails.

logs=/var/log/cluster
passed=0 skipped=0

scenario() {
    printf '\n== %s (at %d s)\n' "${1//_/ }" $SECONDS
    "$1"
    passed=$((passed + 1))
}

csi_scenario() {
    if has_a_driver; then
        scenario "$1"
    else
        printf '\n== %s: skipped, since CSI_DIR is not set\n' "${1//_/ }"
        skipped=$((skipped + 1))
    fi
}

# Prints the block of code in the manual's page $1 that has the words $2.
example() {
    awk -v words="$2" 'BEGIN { RS = "```[a-z]*\n" } NR % 2 == 0 && index($0, words)' "docs/$1.md" | grep .
}

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

fail() {
    echo "FAILED: $1, after $passed passed"
    for log in "$logs"/*; do
        echo "==> $log"
        grep -v level=debug "$log" | tail -n 20 | cut -c 1-400
    done
    journalctl -t relabel-helper -n 20 -o cat --no-pager
    tail -n 20 /var/log/pods/selinux-relabel_*/*/*.log || true
    kubectl get events --all-namespaces --sort-by .lastTimestamp | tail -n 30
    exit 1
}

# Each takes what should be so, and the command that tells.
expect() {
    "${@:2}" || fail "expected that $1"
    echo "-- $1"
}

is_fedoras() { [[ -d /etc/selinux/targeted ]]; }

not() { ! "$@"; }

eventually() {
    local started=$SECONDS
    until "${@:2}" >/dev/null 2>&1; do
        ((SECONDS - started <= 300)) || fail "gave up waiting until $1"
        sleep 3
    done
    echo "-- $1"
}
