# shellcheck shell=bash disable=SC2154,SC2016 # `manifests` sets here and version; the dollars in quotes are jq's
# The part of `manifests` that tests deploy/chart.

helm() { "$here/../../.ci/tool" helm "$@"; }
# Kustomize doubles some line breaks in a folded string.
sorted() { kubectl patch --local -f - --type merge -p '{}' -o json | jq -sS 'sort_by(.kind, .metadata.name)' | sed 's|\\n\\n|\\n|g'; }

# The chart's flags for each overlay and setting.
declare -A flags=(
    [openshift]="--api-versions security.openshift.io/v1"
    [repair]="--set repair=true"
    [hook]="--set hook=true"
    [try-skip]="--set trySkip=true"
    [label-ahead]="--set labelAhead=true"
    [host-volumes]="--set hostVolumes={/opt/local-path-provisioner,/var/lib/rancher/k3s/storage}"
    [canary]="--set namespaces={canary-*}"
    [monitoring]="--set monitoring.enabled=true"
    [levels]="--set levels.enabled=true --kube-version 1.36.0"
    [local-path]="--set hostVolumes={/srv/store} --kube-version 1.36.0"
    [enforce-level]="--set levels.enforce=true"
    [fs-group]="--set levels.fsGroup=true"
    [v1beta1]="--kube-version 1.34.0 --api-versions admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"
)

render() {
    local name text='' words
    for name; do text+=" ${flags[$name]:-}"; done
    read -ra words <<<"$text"
    helm template selinux-relabel deploy/chart -n selinux-relabel --kube-version 1.33.0 "${words[@]}"
}

# Whether the chart gives what `build` has just given for the same arguments. Helm makes the namespace itself.
the_chart_agrees() {
    local compared='.kind != "Namespace"'
    [[ $1 != prelabel ]] || return 0
    [[ ! $1 =~ ^(levels|local-path)$ ]] || compared='.kind | contains("Admission")'
    render "$@" | sorted | jq "map(select($compared))" >rendered.json &&
        sorted <built.yaml | jq "map(select($compared))" | diff - rendered.json
}

# The chart must refuse the flags after $1, and say $1.
the_chart_refuses() {
    ! helm template deploy/chart "${@:2}" &>refusal && grep -qF -- "$1" refusal
}

the_usual_values_reach_the_pod() {
    helm template deploy/chart --set 'image.repository=example.com:5000/a/b,image.tag=v7,extraArgs={--timeout=600},imagePullSecrets[0].name=key' \
        --set 'nodeSelector.pool=a,tolerations[0].key=gpu,resources.limits.cpu=null,resources.limits.memory=1Gi' | sorted |
        jq -e '.[0].spec.template.spec | .imagePullSecrets == [{name: "key"}] and .tolerations == [{key: "gpu"}]
            and .containers[0].args[-1] == "--timeout=600" and .nodeSelector == {"kubernetes.io/os": "linux", pool: "a"}
            and all(.initContainers[], .containers[]; .image == "example.com:5000/a/b:v7" and .resources.limits == {memory: "1Gi"})' >/dev/null
}

monitoring_takes_labels_and_an_address() {
    helm template deploy/chart -n other --set 'monitoring.enabled=true,monitoring.labels.release=a' --set-literal 'monitoring.address=[::]' | sorted |
        jq -e '.[0].spec.template.spec.containers[0].args[-1] == "--listen=[::]:9784"
            and all(.[1, 2].metadata; .labels == {release: "a"} and .namespace == "other")' >/dev/null
}

# The server has mutating policies as v1beta1, and restricts pods in a namespace that has no label.
it_asks_the_cluster() {
    local label
    helm install fresh deploy/chart -n fresh --create-namespace --set 'levels.enabled=true,hostVolumes={/srv/store}' >notes 2>/dev/null &&
        kubectl get mutatingadmissionpolicies selinux-relabel-{levels,local-path} >/dev/null &&
        read -ra label < <(grep 'kubectl label.*pod-security' notes) && "${label[@]}" >/dev/null &&
        helm upgrade fresh deploy/chart -n fresh >notes 2>&1 && ! grep -iE 'pod-?security' notes &&
        helm uninstall fresh -n fresh >/dev/null && [[ -z $(kubectl get mutatingadmissionpolicies -o name) ]]
}

the_manuals_overlay_works() {
    mkdir -p mine
    awk 'BEGIN { RS = "```[a-z]*\n" } NR % 2 == 0 && /^resources:/' "$here/../../docs/install.md" >mine/kustomization.yaml
    kubectl kustomize mine | sorted | jq -e --arg image "registry.example.com/relabel-helper:$version" \
        '.[0].spec.template.spec.containers[0] | .image == $image and .args[2] == "--hook"' >/dev/null
}

test_the_chart() {
    check helm lint --quiet --strict deploy/chart
    check the_chart_refuses hooks --set hooks=true
    check the_chart_refuses enable --set levels.enable=true
    check the_chart_refuses hook --set hook=yes
    check the_chart_refuses hostVolumes --set 'hostVolumes={storage}'
    check the_chart_refuses hostVolumes --set hostVolumes=/srv/store
    check the_chart_refuses repository --set image.repository=example.com/relabel-helper:1
    check the_chart_refuses tag --set-json image.tag=1.0
    check the_chart_refuses levels --set levels=null
    check the_chart_refuses 'does not serve' --set levels.enabled=true --kube-version 1.35.0
    check the_chart_refuses 'need levels.enabled' --set levels.enforce=true
    check the_usual_values_reach_the_pod
    check monitoring_takes_labels_and_an_address
    check it_asks_the_cluster
    check the_manuals_overlay_works
}
