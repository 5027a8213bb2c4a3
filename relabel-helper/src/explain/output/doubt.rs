//! What is not known, and how to find out.

use crate::explain::finding::{Doubt, Finding, Owner, Verdict};
use crate::explain::types::System;
use crate::format::{escape, sentences};

const NOT_FOUND: &str = "has such an entry with that label now, so it was relabelled, was deleted, \
    or is elsewhere.";

/// `flags` make a command look where this one did.
pub fn doubt(finding: &Finding, flags: &str) -> String {
    let cause = &finding.cause;
    let Some(doubt) = &cause.doubt else { return String::new() };
    let pod = match cause.subjects()[..] {
        [Owner::Pod(pod)] if !pod.uid.is_empty() => {
            escape::shell(pod.name.as_ref().unwrap_or(&pod.uid))
        }
        _ => "NAMESPACE/NAME".into(),
    };
    let check = format!("`relabel-helper check --pod {pod}{flags}`");
    let sizes = format!(
        "`relabel-helper check --quick --pod {pod}{flags}` on the node shows how many files each \
         volume has."
    );
    let problem = finding.problem.as_ref().map(sentences::problem);
    match doubt {
        Doubt::Circumstantial if cause.verdict == Verdict::SlowRelabel => {
            format!("Slow storage or a busy node can look the same. {sizes}")
        }
        Doubt::Circumstantial => circumstantial(cause.verdict).into(),
        Doubt::NoContainer => no_container(cause.system, problem),
        Doubt::NoBundle => format!(
            "The container has exited, and the list of its mounts has gone with it. Look for a \
             hostPath in `kubectl describe pod`; {check} judges its other volumes."
        ),
        Doubt::NotFound if cause.is_an_outsiders() => format!(
            "Nothing that the container mounts {NOT_FOUND} Run the container again, and explain \
             the new denial."
        ),
        Doubt::NotFound => format!(
            "Nothing that the pod mounts {NOT_FOUND} {check} judges its volumes, and --since \
             shows whether the denials go on."
        ),
        Doubt::TooLarge => format!(
            "It is too large to search here. {check} reads every label of a volume, and `ls -RZ` \
             those of a hostPath."
        ),
        Doubt::NotAnswering => "Its storage does not answer, so it can be neither searched nor \
            labelled. Restore the server or the disk, and run this again."
            .into(),
        Doubt::HiddenMounts => "Kubelet's mounts are not visible in this mount namespace. Run \
            this again with `kubensenter` or `nsenter --mount --target \"$(pidof kubelet)\"` in \
            front."
            .into(),
        Doubt::NotExamined => match problem {
            Some(problem) => format!("It cannot be examined: {problem}."),
            None => format!("Some entries cannot be read, and {check} names them."),
        },
        Doubt::OnlyATimeout => format!(
            "Anything that holds up the engine looks the same. CRI-O's journal says \"at stage \
             container volume configuration\" for a relabel, and {sizes}"
        ),
        Doubt::SlowElsewhere => "A relabel takes long only for a container with a large volume. \
            The engine's journal shows what it waited for, and `relabel-helper status` whether \
            the hook is busy."
            .into(),
        Doubt::WritableNow => "The mount is writable now, so the next attempt may succeed. \
            `kubectl describe pod` shows whether it has."
            .into(),
        Doubt::MayOnlyRead => "The pod can read it, so this matters only if it writes.".into(),
        // These are their own cause, and the advice has the next step.
        Doubt::Digest(_) | Doubt::AppArmor => String::new(),
    }
}

fn circumstantial(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::AlreadyFixed => {
            "An entry with that name is usable, but nothing proves that it is the same one. A \
             newer denial would show that it is not."
        }
        Verdict::ImageStore => {
            "The file may be in a mount instead. `restorecon -Rnv STORE` lists what is wrong in \
             the store, and changes nothing."
        }
        Verdict::ContextMountDenied | Verdict::ProcessLabel => {
            "A denial would confirm it: try `journalctl -b | relabel-helper explain` on the node."
        }
        _ => {
            "The file itself was not found, but this volume or path has the label that was denied. \
             `ls -dZ FILE` in the container shows the label of the file that it fails on."
        }
    }
}

fn no_container(system: System, problem: Option<String>) -> String {
    let next = match (system, problem) {
        (_, Some(problem)) => format!("Run this as root: {problem}"),
        (System::Usual, None) => "Run this on its node while it exists, with --engine-root if the \
            engine keeps its state in an unusual place"
            .into(),
        _ => "`kubectl describe pod` shows what the pod mounts where".into(),
    };
    format!(
        "The container is gone or on another machine, so this cannot tell whether the file is in \
         a volume, a hostPath or the image. {next}."
    )
}
