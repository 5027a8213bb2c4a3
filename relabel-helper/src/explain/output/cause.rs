//! What is wrong.

use selinux_relabel::Label;

use super::{list, name};
use crate::explain::finding::{Diagnosis, Doubt, Finding, HostDenial, Obstacle, Verdict};
use crate::explain::input::{Digest, RelabelFailure};
use crate::format::{escape, sentences, short};

/// `label` stands for the file's, so that one sentence can serve findings with different ones.
pub fn reason(finding: &Finding, label: &str) -> String {
    let cause = &finding.cause;
    let sentence = match cause.of_the_host {
        Some(kind) => of_the_host(kind, cause.verdict).into(),
        None => fault(cause, label),
    };
    let hedge = match (cause.verdict, &cause.doubt) {
        (Verdict::Unknown, _) => "",
        (_, Some(Doubt::Circumstantial))
        | (Verdict::HostFile, Some(Doubt::NoContainer | Doubt::NotFound)) => "probably ",
        (_, Some(Doubt::OnlyATimeout)) => "possibly ",
        _ => "",
    };
    let obstacle = match cause.obstacle {
        Some(Obstacle::Conflict) => "; another container stands in the way of a relabel",
        Some(Obstacle::ReadOnly) => "; it is mounted read-only, so no relabel can change it",
        Some(Obstacle::Protected) => "; the path is protected",
        Some(Obstacle::NeverRelabelled) => "; kubelet never has this volume relabelled",
        _ => "",
    };
    let dropped = cause.dropped_context.as_ref().map(sentences::dropped_context);
    let dropped = dropped.map(|why| format!("; {why}")).unwrap_or_default();
    format!("{hedge}{sentence}{dropped}{obstacle}")
}

fn of_the_host(kind: HostDenial, verdict: Verdict) -> &'static str {
    match (kind, verdict) {
        (HostDenial::OfTheHook, _) => "the hook itself was denied; see `relabel-helper status`",
        (HostDenial::OnAContainersFile, _) => {
            "the file is labelled for containers, which keeps this process of the host's out"
        }
        (HostDenial::Unrelated, Verdict::HostFile) => "host files, which must not be relabelled",
        (HostDenial::Unrelated, _) => "not about a file's label",
    }
}

fn fault(cause: &Diagnosis, label: &str) -> String {
    let wanted = cause.wanted.as_ref().map(short).unwrap_or_default();
    let holders = list(cause.holders.iter().map(name));
    let is_unfinished = cause.target.as_ref().is_some_and(Label::is_unfinished);
    match cause.verdict {
        Verdict::WrongType => format!("wrong type: it is {label}, and the pod needs {wanted}"),
        Verdict::OtherCategories if is_unfinished => {
            format!(
                "a relabel has not finished, so the volume is half changed, and marked as {label}"
            )
        }
        Verdict::OtherCategories if holders.is_empty() => {
            format!("another pod's categories: it is {label}")
        }
        Verdict::OtherCategories => {
            format!("another pod's categories: it is {label}, the level of {holders}")
        }
        Verdict::NeedsContextMount if is_from_an_option(cause) => {
            format!(
                "the mount's context= option gives every file {label}, which no relabel can change"
            )
        }
        Verdict::NeedsContextMount => {
            format!("the filesystem's own label, {label}, which no relabel can change")
        }
        Verdict::HostPath if cause.is_an_outsiders() => {
            format!("a bind mount that is {label}; the engine relabels one only if it is asked to")
        }
        Verdict::HostPath => {
            format!("a hostPath that is {label}; kubelet never has one relabelled")
        }
        Verdict::ImageStore if label.is_empty() => {
            "a mislabelled image store: the container may not load its own libraries".into()
        }
        Verdict::ImageStore => format!("a mislabelled image store: a file of the image is {label}"),
        Verdict::Device => format!("a device ({label}) that the policy keeps from containers"),
        Verdict::MountLabel if label.is_empty() => {
            "the engine was refused a relabel of the volume's tmpfs".into()
        }
        Verdict::MountLabel => {
            format!("the tmpfs itself has the label {label}, which admits no container's files")
        }
        Verdict::ContextMountDenied => "the policy denies the context= mount itself".into(),
        Verdict::RelabelDenied => format!(
            "the policy denies the engine a relabel from or to {label}; the files' owner plays no part"
        ),
        Verdict::RelabelFailed(failure) => {
            format!(
                "the engine's relabel failed, so the container was not created: {}",
                why(failure)
            )
        }
        Verdict::ProcessLabel => {
            "the container was to run with a label that no process can have, such as a file's"
                .into()
        }
        Verdict::KubeletBlind => {
            "kubelet may not read SELinux's state, and can then take it for off and \
            ask for no relabel"
                .into()
        }
        Verdict::SlowRelabel => "a slow relabel: the engine visits every file of a volume before \
            it creates the container, and kubelet stopped waiting"
            .into(),
        Verdict::LabelConflict => {
            let labels = match &cause.conflicting[..] {
                [a, b] => format!(" ({} and {})", escape::text(a), escape::text(b)),
                _ => String::new(),
            };
            let why = if cause.has_two_spellings() {
                "which spell one level in two ways, and kubelet compares them as strings"
            } else {
                "but a context= mount can have only one"
            };
            let other =
                if holders.is_empty() { holders } else { format!("; it concerns {holders}") };
            format!("one volume is wanted with conflicting SELinux labels{labels}, {why}{other}")
        }
        Verdict::NotIsolated => {
            format!("no categories: it is {label}, so the pod can use it, but so can any other")
        }
        Verdict::Unknown => unknown(cause, label),
        Verdict::AlreadyFixed => format!("already fixed: it was {label}, and is usable now"),
        Verdict::HostFile if cause.suspects.is_empty() => {
            format!("a file of the host or the image ({label}), which no volume's label affects")
        }
        Verdict::HostFile => {
            format!("the host's own files ({label}), which must not be relabelled")
        }
        Verdict::NotAFileLabel => {
            format!("not about a file's label: the policy denies this on {label}")
        }
    }
}

pub fn is_from_an_option(cause: &Diagnosis) -> bool {
    cause.target.as_ref().is_some_and(Label::is_container_file)
}

fn why(failure: RelabelFailure) -> &'static str {
    match failure {
        RelabelFailure::ReadOnly => "the volume is mounted read-only",
        RelabelFailure::Unsupported => "the filesystem holds no labels",
        RelabelFailure::Denied => "permission was denied, by the policy or by a file server",
        RelabelFailure::NotPermitted => "a file is immutable, or is not the engine's to change",
        RelabelFailure::NoSpace => "the filesystem or a quota is full, and a label takes space",
        RelabelFailure::InvalidLabel => "the policy does not know the label",
        RelabelFailure::Vanished => {
            "a file was deleted during the walk, or the path does not exist"
        }
        RelabelFailure::SystemDirectory => "it refuses to relabel a system directory",
        RelabelFailure::Other => "see the end of its message for the error",
    }
}

fn unknown(cause: &Diagnosis, label: &str) -> String {
    match &cause.doubt {
        Some(Doubt::Digest(Digest::Alert { .. })) => {
            "cannot tell: setroubleshoot reports a denial, but its summary lacks the contexts"
                .into()
        }
        Some(Doubt::Digest(Digest::Other)) => {
            "cannot tell: this reports a denial, but lacks the details of its record".into()
        }
        Some(Doubt::AppArmor) => "it is AppArmor that denied this, not SELinux".into(),
        Some(Doubt::SlowElsewhere) => "the engine is slow to create a container or a sandbox, but \
            nothing points to a relabel"
            .into(),
        _ if label.is_empty() => "cannot tell whether its labels are right".into(),
        _ => format!("cannot tell which file this is; it was {label}"),
    }
}
