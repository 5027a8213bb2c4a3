# Prints the promises that a build breaks. The input has its objects by kind, and the arguments are
# the overlay and the settings that are on.
def on($name): $ARGS.positional | any(. == $name);
def has_word($word): .args | any(. == $word);

.DaemonSet.spec.template.spec as $pod
| $pod.initContainers[0] as $init
| $pod.containers[0] as $watch
| {
    "it has no volume and no token": ($pod.volumes == null and $pod.automountServiceAccountToken == false),
    "it runs this version, on the node, with limits":
      all($init // empty, $watch; .image == $image and .args[0] == "--on-node" and .resources.limits.memory),
    "it repairs only if asked": (($watch | has_word("--repair")) == on("repair")),
    "it has the hook only if asked": (($watch | has_word("--hook")) == on("hook")),
    "it otherwise removes what that has left": ($init.args[1:] == if on("hook") then null
      else ["uninstall", "--binary", "/usr/local/libexec/selinux-relabel/relabel-helper"] end),
    "it writes the drop-in only if asked": (($watch | has_word("--try-skip")) == on("try-skip")),
    "it labels ahead only if asked": (($watch | has_word("--label-ahead")) == on("label-ahead")),
    "it knows a host's volumes only if asked": (($watch.args | any(startswith("--host-volumes="))) == on("host-volumes")),
    "a canary limits it": (($watch | has_word("--namespace=canary-*")) == on("canary")),
    "it leaves loopback only for monitoring": (($watch.args | any(startswith("--listen"))) == on("monitoring")),
    "the monitor finds the port, and keeps our labels": ((
      .PodMonitor.spec.selector.matchLabels == .DaemonSet.spec.template.metadata.labels
      and (.PodMonitor.spec.podMetricsEndpoints[0] | .honorLabels and .port == $watch.ports[0].name)
    ) == on("monitoring")),
    "OpenShift binds its account": ((.RoleBinding.subjects[0].name == $pod.serviceAccountName) == on("openshift"))
  }
| to_entries[] | select(.value != true) | "broken: \(.key)"
