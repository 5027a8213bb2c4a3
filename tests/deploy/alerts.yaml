# For `promtool test rules`. `manifests` takes rules.json out of deploy/monitoring. A sample is a minute.
rule_files: [rules.json]
tests:
  - name: a problem that lasts alerts, whatever its reason, until it is gone
    interval: 1m
    input_series:
      - series: selinux_relabel_volume_problem{node="a", namespace="kube-system", pod="coredns", volume="config", reason="wrong_label"}
        values: 1x6 stale
      - series: selinux_relabel_volume_problem{node="a", namespace="kube-system", pod="coredns", volume="config", reason="failed"}
        values: _ _ _ _ _ _ _ 1x12 stale
      - series: selinux_relabel_volume_problem{node="a", namespace="shop", pod="pulling", volume="data", reason="not_started"}
        values: 1x70
      - series: selinux_relabel_volume_problem{node="a", namespace="shop", pod="web", volume="token", reason="not_isolated"}
        values: 1x70
      - series: selinux_relabel_volume_problem{node="b", namespace="shop", pod="db", volume="token", reason="not_isolated"}
        values: 1x70
    alert_rule_test:
      - {eval_time: 9m, alertname: SELinuxVolumeProblem}
      - eval_time: 11m
        alertname: SELinuxVolumeProblem
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: kube-system, pod: coredns, volume: config}
            exp_annotations:
              summary: kube-system/coredns may be unable to use config
              description: Run `relabel-helper --on-node check --quick --all-pods` in the pod on a.
      - {eval_time: 22m, alertname: SELinuxVolumeProblem}
      - {eval_time: 59m, alertname: SELinuxVolumesNotIsolated}
      - eval_time: 61m
        alertname: SELinuxVolumesNotIsolated
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: "Volumes that SELinux leaves open to other pods: 2"}

  - name: a hook that keeps failing containers alerts, and a single retry does not
    interval: 1m
    input_series:
      - {series: 'selinux_relabel_hook_runs_total{node="a", outcome="failed_container"}', values: 0+1x30}
      - {series: 'selinux_relabel_hook_runs_total{node="b", outcome="failed_container"}', values: 0x10 1x20}
      - {series: 'selinux_relabel_hook_runs_total{node="b", outcome="ok"}', values: 0+5x30}
    alert_rule_test:
      - eval_time: 18m
        alertname: SELinuxHookFailsContainers
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: The hook keeps failing containers on a}

  - name: a watch that is down alerts, and a restart does not
    interval: 1m
    input_series:
      - {series: 'up{job="selinux-relabel", node="a"}', values: 0x20}
      - {series: 'up{job="selinux-relabel", node="b"}', values: 1x14 0x3 1x3}
      - {series: 'up{job="other", node="c"}', values: 0x50}
    alert_rule_test:
      - eval_time: 16m
        alertname: SELinuxWatchDown
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: relabel-helper does not answer on a}
      - {eval_time: 20m, alertname: SELinuxWatchAbsent}
      - eval_time: 45m
        alertname: SELinuxWatchAbsent
        exp_alerts:
          - exp_labels: {severity: warning, job: selinux-relabel}
            exp_annotations: {summary: Prometheus scrapes relabel-helper on no node}

  - name: a watch that completes no look alerts
    interval: 1m
    input_series:
      - {series: 'selinux_relabel_last_complete_look_timestamp_seconds{node="a"}', values: 0x30}
      - {series: 'selinux_relabel_last_complete_look_timestamp_seconds{node="b"}', values: 0+60x30}
    alert_rule_test:
      - {eval_time: 19m, alertname: SELinuxWatchStale}
      - eval_time: 22m
        alertname: SELinuxWatchStale
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: relabel-helper has not completed a look at the pods of a}

  - name: a watch that sees no pods, or cannot read some, alerts
    interval: 1m
    input_series:
      - {series: 'selinux_relabel_pods{node="a"}', values: 0x20}
      - {series: 'selinux_relabel_pods{node="b"}', values: 9x20}
      - {series: 'selinux_relabel_pods{node="c"}', values: 9x20}
      - {series: 'selinux_relabel_unreadable_bundles{node="b"}', values: 1x20}
      - {series: 'selinux_relabel_unreadable_bundles{node="c"}', values: 0x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: SELinuxWatchBlind
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: relabel-helper cannot see all pods of a}
          - exp_labels: {severity: warning, node: b}
            exp_annotations: {summary: relabel-helper cannot see all pods of b}
