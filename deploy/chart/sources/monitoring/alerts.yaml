# tests/deploy/alerts.yaml tests these rules.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: selinux-relabel, namespace: selinux-relabel}
spec:
  groups:
    - name: selinux-relabel
      rules:
        # Without `reason`, so that a problem which changes its reason is still one problem. OpenShift
        # and some other set-ups rename `namespace` and `pod` to `exported_namespace` and `exported_pod`.
        - alert: SELinuxVolumeProblem
          expr: >-
            max by (node, namespace, pod, exported_namespace, exported_pod, volume)
            (selinux_relabel_volume_problem{reason!~"not_started|not_isolated|host_path"}) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ or $labels.exported_namespace $labels.namespace }}/{{ or $labels.exported_pod $labels.pod }} may be unable to use {{ $labels.volume }}"
            description: "Run `relabel-helper --on-node check --quick --all-pods` in the pod on {{ $labels.node }}."
        # One for the cluster, since some policies do this to every pod's token.
        - alert: SELinuxVolumesNotIsolated
          expr: count(selinux_relabel_volume_problem{reason="not_isolated"} == 1)
          for: 1h
          labels: {severity: info}
          annotations:
            summary: "Volumes that SELinux leaves open to other pods: {{ $value }}"
        # `pod` and `last_run` repeat what the alerts on volumes and on the hook say. A node may lack the
        # hook by choice, and then needs no policy module either.
        - alert: SELinuxNodeProblem
          expr: >-
            max by (node, check) (
              selinux_relabel_node_problem{check!~"pod|last_run|hook|policy"}
              or selinux_relabel_node_problem{check=~"hook|policy"}
                and on (node) selinux_relabel_node_info{hook!~"not_installed|not_in_force"}
            ) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The check {{ $labels.check }} fails on {{ $labels.node }}"
            description: "Run `relabel-helper --on-node status` in the pod on {{ $labels.node }}."
        - alert: SELinuxHookNotInForce
          expr: max by (node) (selinux_relabel_node_info{hook="not_in_force"}) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The hook was asked for on {{ $labels.node }}, but new containers do not get it"
            description: "Run `relabel-helper --on-node status` in the pod on {{ $labels.node }}."
        - alert: SELinuxRestartPending
          expr: max by (node) (selinux_relabel_node_restart_pending) == 1
          for: 1h
          labels: {severity: info}
          annotations:
            summary: "The container engine on {{ $labels.node }} needs a restart to read what was installed"
        - alert: SELinuxHookFailsContainers
          expr: sum by (node) (increase(selinux_relabel_hook_runs_total{outcome="failed_container"}[10m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The hook keeps failing containers on {{ $labels.node }}"
        - alert: SELinuxWatchDown
          expr: max by (node) (up{job="selinux-relabel"}) == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "relabel-helper does not answer on {{ $labels.node }}"
        - alert: SELinuxWatchAbsent
          expr: absent(up{job="selinux-relabel"})
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Prometheus scrapes relabel-helper on no node"
        - alert: SELinuxWatchStale
          expr: time() - max by (node) (selinux_relabel_last_complete_look_timestamp_seconds) > 600
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "relabel-helper has not completed a look at the pods of {{ $labels.node }}"
        # It should see its own pod at least.
        - alert: SELinuxWatchBlind
          expr: max by (node) (selinux_relabel_pods) == 0 or max by (node) (selinux_relabel_unreadable_bundles) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "relabel-helper cannot see all pods of {{ $labels.node }}"
