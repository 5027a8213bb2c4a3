# For `promtool test rules`. `manifests` takes rules.json out of deploy/monitoring, and queries.json out
# of the manual, where query1 is the first. A sample is a minute.
rule_files: [rules.json, queries.json]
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
      - series: selinux_relabel_volume_problem{node="a", namespace="shop", pod="logs", volume="/srv/logs", reason="host_path"}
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

  - name: the alert names the pod where Prometheus has renamed our labels
    interval: 1m
    input_series:
      - series: selinux_relabel_volume_problem{node="a", namespace="ours", pod="watch", exported_namespace="shop", exported_pod="web", volume="data"}
        values: 1x20
    alert_rule_test:
      - eval_time: 11m
        alertname: SELinuxVolumeProblem
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ours, pod: watch, exported_namespace: shop, exported_pod: web, volume: data}
            exp_annotations:
              summary: shop/web may be unable to use data
              description: Run `relabel-helper --on-node check --quick --all-pods` in the pod on a.

  - name: a check that fails alerts, but not for lack of the hook on a node that only audits
    interval: 1m
    input_series:
      - {series: 'selinux_relabel_node_info{node="audits", hook="not_installed"}', values: 1x70}
      - {series: 'selinux_relabel_node_problem{node="audits", check="hook"}', values: 1x70}
      - {series: 'selinux_relabel_node_problem{node="audits", check="policy"}', values: 1x70}
      - {series: 'selinux_relabel_node_problem{node="audits", check="selinux"}', values: 0x70}
      - {series: 'selinux_relabel_node_restart_pending{node="audits"}', values: 0x70}
      - {series: 'selinux_relabel_node_info{node="off", hook="not_installed"}', values: 1x70}
      - {series: 'selinux_relabel_node_problem{node="off", check="selinux"}', values: 1x70}
      - {series: 'selinux_relabel_node_info{node="stale", hook="broken"}', values: 1x70}
      - {series: 'selinux_relabel_node_problem{node="stale", check="hook"}', values: 1x70}
      - {series: 'selinux_relabel_node_problem{node="stale", check="try_skip"}', values: 1x70}
      - {series: 'selinux_relabel_node_problem{node="stale", check="pod"}', values: 1x70}
      - {series: 'selinux_relabel_node_restart_pending{node="stale"}', values: 1x70}
      - {series: 'selinux_relabel_node_info{node="no-nri", hook="not_in_force"}', values: 1x70}
      - {series: 'selinux_relabel_node_problem{node="no-nri", check="hook"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 14m, alertname: SELinuxHookNotInForce}
      - eval_time: 16m
        alertname: SELinuxHookNotInForce
        exp_alerts:
          - exp_labels: {severity: warning, node: no-nri}
            exp_annotations:
              summary: The hook was asked for on no-nri, but new containers do not get it
              description: Run `relabel-helper --on-node status` in the pod on no-nri.
      - {eval_time: 14m, alertname: SELinuxNodeProblem}
      - eval_time: 16m
        alertname: SELinuxNodeProblem
        exp_alerts:
          - exp_labels: {severity: warning, node: "off", check: selinux}
            exp_annotations:
              summary: The check selinux fails on off
              description: Run `relabel-helper --on-node status` in the pod on off.
          - exp_labels: {severity: warning, node: stale, check: hook}
            exp_annotations: {summary: The check hook fails on stale, description: &stale Run `relabel-helper --on-node status` in the pod on stale.}
          - exp_labels: {severity: warning, node: stale, check: try_skip}
            exp_annotations: {summary: The check try_skip fails on stale, description: *stale}
      - {eval_time: 59m, alertname: SELinuxRestartPending}
      - eval_time: 61m
        alertname: SELinuxRestartPending
        exp_alerts:
          - exp_labels: {severity: info, node: stale}
            exp_annotations: {summary: The container engine on stale needs a restart to read what was installed}

  - name: the queries of the manual
    interval: 1m
    input_series:
      - {series: 'selinux_relabel_node_info{node="a", version="2", selinux="enforcing", hook="installed", try_skip="on", repair="off"}', values: 1x30}
      - {series: 'selinux_relabel_node_info{node="b", version="2", selinux="enforcing", hook="installed", try_skip="on", repair="off"}', values: 1x30}
      - {series: 'selinux_relabel_node_info{node="c", version="1", selinux="disabled", hook="installed", try_skip="off", repair="off"}', values: 1x30}
      - {series: 'selinux_relabel_volume_problem{node="a", namespace="shop", pod="web", volume="config", reason="wrong_label"}', values: 1x30}
      - {series: 'selinux_relabel_volume_problem{node="a", namespace="shop", pod="web", volume="token", reason="wrong_label"}', values: 1x30}
      - {series: 'selinux_relabel_volume_problem{node="a", namespace="shop", pod="logs", volume="/srv/logs", reason="host_path"}', values: 1x30}
      - {series: 'selinux_relabel_volume_problem{node="a", namespace="shop", pod="open", volume="pv", reason="not_isolated"}', values: 1x30}
      - {series: 'selinux_relabel_volume_problem{node="a", namespace="shop", pod="pulling", volume="pv", reason="not_started"}', values: 1x30}
      - {series: 'selinux_relabel_pod_unconfined{node="a", namespace="shop", pod="backup", reason="spc_t"}', values: 1x30}
      - {series: 'selinux_relabel_pod_unconfined{node="a", namespace="selinux-relabel", pod="ours", reason="privileged"}', values: 1x30}
      # `drifts` is skipped, but its second pod has another level. `steady` keeps its level.
      - {series: 'selinux_relabel_volume_entries{node="a", namespace="shop", pod="new", volume="drifts"}', values: 200000x30}
      - {series: 'selinux_relabel_volume_walked{node="a", namespace="shop", pod="old", volume="drifts", level="s0:c1,c2"}', values: 0x5 stale}
      - {series: 'selinux_relabel_volume_walked{node="a", namespace="shop", pod="new", volume="drifts", level="s0:c3,c4"}', values: _x10 0x20}
      - {series: 'selinux_relabel_volume_entries{node="a", namespace="shop", pod="new", volume="steady"}', values: 300000x30}
      - {series: 'selinux_relabel_volume_walked{node="b", namespace="shop", pod="old", volume="steady", level="s0:c5,c6"}', values: 0x5 stale}
      - {series: 'selinux_relabel_volume_walked{node="a", namespace="shop", pod="new", volume="steady", level="s0:c5,c6"}', values: _x10 0x20}
      - {series: 'selinux_relabel_volume_entries{node="c", namespace="shop", pod="db", volume="walked"}', values: 400000x30}
      - {series: 'selinux_relabel_volume_walked{node="c", namespace="shop", pod="db", volume="walked", level="s0:c7,c8"}', values: 1x30}
      - {series: 'selinux_relabel_volume_entries{node="c", namespace="shop", pod="db", volume="small"}', values: 10x30}
      - {series: 'selinux_relabel_volume_walked{node="c", namespace="shop", pod="db", volume="small", level="s0:c7,c8"}', values: 1x30}
      - {series: 'selinux_relabel_volume_shared_at_two_levels{node="a", namespace="shop", pod="backup", volume="data"}', values: 1x5 stale}
    promql_expr_test:
      - expr: query5
        eval_time: 30m
        exp_samples:
          - {labels: 'query5{namespace="shop", pod="backup", volume="data"}', value: 1}
      - expr: query1
        eval_time: 30m
        exp_samples:
          - {labels: 'query1{version="2", selinux="enforcing", hook="installed", try_skip="on", repair="off"}', value: 2}
          - {labels: 'query1{version="1", selinux="disabled", hook="installed", try_skip="off", repair="off"}', value: 1}
      - expr: query2
        eval_time: 30m
        exp_samples:
          - {labels: 'query2{namespace="shop", pod="web", reason="wrong_label"}', value: 2}
          - {labels: 'query2{namespace="shop", pod="logs", reason="host_path"}', value: 1}
      - expr: query3
        eval_time: 30m
        exp_samples:
          - {labels: 'query3{namespace="shop", volume="drifts"}', value: 200000}
          - {labels: 'query3{namespace="shop", volume="walked"}', value: 400000}
      - expr: query4
        eval_time: 30m
        exp_samples:
          - {labels: 'query4{namespace="shop", pod="backup", reason="spc_t"}', value: 1}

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
