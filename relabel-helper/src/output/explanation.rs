//! An explanation as text and as JSON.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use selinux_relabel::{Host, Label, Level};
use serde_json::{Value, json};

use super::{DOUBTFUL, GOOD, STRONG, counted, escape, short, styled, suggest};
use crate::explain::{Explanation, Finding, Fix, Verdict};
use crate::node::Places;

const ROOT_CAUSE: &str = "kubelet asked for no relabel on any mount of this node, so every new pod \
    will fail alike. Check that kubelet can see SELinux (a writable /sys/fs/selinux), or run \
    `relabel-helper install`.";
const NO_DENIAL: &str = "That proves little: rules may hide denials, which `semodule -DB` shows. \
    `relabel-helper check --all-pods` looks at the labels themselves.";

pub fn to_text(explanation: &Explanation<'_>, input: &Path, places: &Places) -> Vec<String> {
    let mut lines = Vec::new();
    let (of_pods, of_host): (Vec<_>, Vec<_>) =
        explanation.findings.iter().partition(|f| f.cause.target.is_some());
    for finding in of_pods {
        lines.extend(finding.to_text(places));
        lines.push(String::new());
    }
    if !of_host.is_empty() {
        lines.push(styled(
            STRONG,
            "Denials of processes outside containers, which no volume's label causes:",
        ));
        lines.extend(of_host.iter().map(|finding| finding.to_host_line()));
        lines.push(String::new());
    }
    if explanation.findings.is_empty() && explanation.tally.unreadable == 0 {
        lines.extend([format!("No SELinux denial in {}.", escape::text(input)), NO_DENIAL.into()]);
    }
    if explanation.kubelet_asks_for_no_relabel {
        lines.push(format!("{} {ROOT_CAUSE}", styled(STRONG, "Root cause:")));
    }
    let leftovers = [
        (explanation.tally.unreadable, "denial", "cut short; paste whole records, through tclass="),
        (explanation.tally.dropped, "denial", "of too many kinds to keep; give a shorter log"),
        (
            explanation.tally.selinux_errors,
            "SELINUX_ERR record",
            "an invalid label or transition, which is not a denial",
        ),
    ];
    for (count, noun, why) in leftovers.into_iter().filter(|(count, ..)| *count > 0) {
        lines.push(format!("Not explained: {}: {why}.", counted(count, noun)));
    }
    lines.pop_if(|line| line.is_empty());
    lines
}

pub fn to_json(explanation: &Explanation<'_>, places: &Places) -> Value {
    json!({
        "exit_code": 0,
        "denials": explanation.findings.iter().map(|finding| finding.evidence.count).sum::<u64>(),
        "unreadable": explanation.tally.unreadable,
        "dropped": explanation.tally.dropped,
        "selinux_errors": explanation.tally.selinux_errors,
        "kubelet_asks_for_no_relabel": explanation.kubelet_asks_for_no_relabel,
        "findings": explanation.findings.iter().map(|finding| finding.to_json(places)).collect::<Value>(),
    })
}

impl Finding {
    fn to_text(&self, places: &Places) -> Vec<String> {
        let (cause, evidence) = (&self.cause, &self.evidence);
        let who = match &cause.pods[..] {
            [] => format!("{}, no such pod on this node", cause.source.type_name()),
            [pod] => pod.to_string(),
            pods => format!("one of {}", list(pods.iter().map(ToString::to_string))),
        };
        let head =
            format!("{} ({}): {}", styled(STRONG, who), cause.source.level(), self.denials());
        let volumes = cause.volumes.iter().map(|suspect| {
            let owner =
                if cause.pods.len() > 1 { format!(" of {}", suspect.pod) } else { String::new() };
            format!("{} ({}){owner}", escape::text(&suspect.name), suspect.kind)
        });
        let mut denied = escaped(&evidence.accesses);
        for (word, names) in [("on", &evidence.names), ("by", &evidence.programs)] {
            if !names.is_empty() {
                denied = format!("{denied} {word} {}", escaped(names));
            }
        }
        let details = [
            ("volume", list(volumes)),
            ("denied", denied),
            ("cause", self.reason()),
            ("advice", self.advice()),
        ];
        let fixes = self.commands(places).map(|command| ("fix", styled(GOOD, command)));
        let details = details.into_iter().chain(fixes).filter(|(_, text)| !text.is_empty());
        [head]
            .into_iter()
            .chain(details.map(|(name, text)| format!("  {name:6}  {text}")))
            .collect()
    }

    fn to_host_line(&self) -> String {
        let source = self.cause.source.type_name();
        format!(
            "  {source} ({}): {}; {}",
            escaped(&self.evidence.programs),
            self.denials(),
            self.reason()
        )
    }

    fn denials(&self) -> String {
        let count = counted(self.evidence.count, "denial");
        if self.cause.is_permissive {
            return format!("{count}, {}", styled(DOUBTFUL, "permissive: nothing was blocked"));
        }
        count
    }

    fn reason(&self) -> String {
        let Some(target) = &self.cause.target else {
            let is_ours = self.evidence.programs.iter().any(|program| program == "relabel-helper");
            return match self.cause.verdict {
                _ if is_ours => "the hook itself was denied; see `relabel-helper status`",
                Verdict::HostFile => "host files, which must not be relabelled",
                _ => "not about a file's label",
            }
            .into();
        };
        let label = short(target);
        match self.cause.verdict {
            Verdict::WrongType => {
                format!("wrong type: it is {label}, and the pod needs {}", short(&self.wanted()))
            }
            Verdict::OtherCategories if target.is_parked() => {
                format!(
                    "another pod's categories: it is parked at {label} by a relabel that did not finish"
                )
            }
            Verdict::OtherCategories if self.owners.is_empty() => {
                format!("another pod's categories: it is {label}")
            }
            Verdict::OtherCategories => {
                let owners = list(self.owners.iter().map(ToString::to_string));
                format!("another pod's categories: it is {label}, the level of {owners}")
            }
            Verdict::NeedsContextMount => {
                format!("the filesystem's own label, {label}, which no relabel can change")
            }
            Verdict::AlreadyFixed => format!("already fixed: it was {label}, and is usable now"),
            Verdict::HostFile => {
                format!("a host or image file ({label}), which must not be relabelled")
            }
            Verdict::NotAFileLabel => {
                format!("not about a file's label: the policy denies this on {label}")
            }
        }
    }

    fn advice(&self) -> String {
        match self.cause.verdict {
            _ if self.cause.target.is_none() => String::new(),
            Verdict::WrongType if self.cause.pods.is_empty() => {
                "if the file is in a volume, run this on the pod's node, with the pod's uid".into()
            }
            Verdict::OtherCategories => {
                "no allow rule can fix this; pods that share a volume need one seLinuxOptions.level"
                    .into()
            }
            Verdict::NeedsContextMount => {
                // Unless its manifest fixes the level, a pod's categories do not last.
                let shared = self.wanted().with_level(Level::shared()).mount_option();
                format!("mount the volume with {shared}, {}", super::row::SHARED_OR_FIXED)
            }
            Verdict::HostFile => {
                "give the pod its own copy in a volume, or a policy of its own".into()
            }
            Verdict::WrongType | Verdict::AlreadyFixed | Verdict::NotAFileLabel => String::new(),
        }
    }

    fn commands(&self, places: &Places) -> impl Iterator<Item = String> {
        self.fixes.iter().map(|fix| match fix {
            Fix::Pod(pod) => suggest::apply_to_pod(pod, places),
            Fix::SomePod(level) => suggest::apply_to_some_pod(level, places),
        })
    }

    fn wanted(&self) -> Label {
        Host::detect().file_label(&self.cause.source.level().low())
    }

    fn to_json(&self, places: &Places) -> Value {
        let Self { cause, evidence, owners, .. } = self;
        let verdict = match cause.verdict {
            Verdict::WrongType => "wrong_type",
            Verdict::OtherCategories => "other_categories",
            Verdict::NeedsContextMount => "needs_context_mount",
            Verdict::AlreadyFixed => "already_fixed",
            Verdict::HostFile => "host_file",
            Verdict::NotAFileLabel => "not_a_file_label",
        };
        let volumes = cause.volumes.iter().map(|suspect| {
            json!({ "pod": super::json::pod(&suspect.pod), "volume": escape::json(&suspect.name), "kind": suspect.kind })
        });
        json!({
            "verdict": verdict,
            "count": evidence.count,
            "permissive": cause.is_permissive,
            "source": cause.source.to_string(),
            "target": cause.target.as_ref().map(ToString::to_string),
            "pods": cause.pods.iter().map(super::json::pod).collect::<Value>(),
            "volumes": volumes.collect::<Value>(),
            "owners": owners.iter().map(super::json::pod).collect::<Value>(),
            "names": evidence.names.iter().map(escape::json).collect::<Value>(),
            "programs": evidence.programs.iter().map(escape::json).collect::<Value>(),
            "accesses": evidence.accesses,
            "cause": self.reason(),
            "advice": Some(self.advice()).filter(|advice| !advice.is_empty()),
            "commands": self.commands(places).collect::<Value>(),
        })
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn escaped(names: &BTreeSet<impl AsRef<OsStr>>) -> String {
    list(names.iter().map(escape::text))
}
