//! Recognises the messages of kubelet, the engines and SELinux's tools, as opposed to the kernel's
//! denial records.
//!
//! The phrases are taken from those programs' source code. Each program wraps the errors of the
//! next in its own, so a phrase is looked for anywhere in a [`Passage`] (one log entry or event).

use std::collections::BTreeSet;
use std::path::PathBuf;

use selinux_relabel::Level;

use super::passage::Passage;
use crate::explain::rules;

/// Every message contains one of these words, so a passage with none of them is not examined.
#[rustfmt::skip]
pub const WORDS: [&str; 14] = [
    "elabel", "label on", "setxattr", "reserv", "deadline", "at stage", "SELinux", "sealert",
    " denied ", "DENIED", "allow ", "protection", "/attr/", "arguments:",
];

/// The phrases that come before the path in the error of a failed relabel: those of CRI-O,
/// containerd, Docker and Podman, and then those of the SELinux library that they share.
#[rustfmt::skip]
const RELABEL_FAILURES: [&str; 8] = [
    "relabel failed ", "relabel \"", "error setting label on mount source ",
    "Relabeling content in ", "failed to set file label on ", "setxattr(label=",
    "SELinux relabeling of ", "setxattr ",
];
/// Words that mark a `setxattr` error as one from unpacking an image, which sets no label.
const UNPACKING: [&str; 4] = ["layer", "tar file", "unpack", "extract"];

/// Phrases that report conflicting labels for one volume: three of kubelet's, one of the controller
/// manager's, and one of the kernel's.
const CONFLICTS: [&str; 5] = [
    "conflicting SELinux labels",
    "with a different SELinux label",
    "two different SELinux contexts",
    "that uses the same volume as this pod",
    "Same superblock, different security settings",
];
/// What the dynamic linker says when it may not map the image's C library.
const LINKER_ERRORS: [&str; 3] = [
    "cannot apply additional memory protection",
    "cannot change memory protections",
    "RELRO protection failed",
];
/// A mount that fails with one of these would fail without its `context=` too.
#[rustfmt::skip]
const SERVER_ERRORS: [&str; 5] = [
    "timed out", "Connection refused", "No route to host", "Failed to resolve", "denied by server",
];
/// The stage at which CRI-O relabels.
const RELABELLING: &str = "container volume configuration";
/// The length of an alert's id, which is a UUID.
const SEALERT_ID: usize = 36;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Message {
    pub said: Said,
    /// `NAMESPACE/NAME`, or less if that is all that was said.
    pub pod_name: Option<String>,
    pub pod_uid: Option<String>,
    pub platform: Platform,
}

/// What runs the container, which decides the words and the remedies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Platform {
    Kubernetes,
    /// Podman or Docker.
    Standalone,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Said {
    /// The path, and the [error](rules::error_in).
    RelabelFailed(PathBuf, &'static str),
    /// An earlier attempt to create a container still holds its name.
    NameReserved {
        is_crio: bool,
    },
    /// CRI-O was still at the stage at which it relabels.
    StillRelabelling,
    /// CRI-O was at another stage, or the delay was in creating a sandbox, which has no volumes.
    SlowElsewhere,
    /// Kubelet gave up waiting for a container to be created.
    Deadline,
    LabelConflict {
        volume: Option<String>,
        /// As they are spelled, since that alone can be the conflict.
        labels: Vec<String>,
    },
    ContextMountFailed,
    ProcessLabelRefused,
    LinkerDenied,
    /// A summary of a denial by setroubleshoot.
    Alert {
        /// What `sealert` takes.
        id: Option<String>,
        /// Those of the program and the file.
        names: Vec<String>,
    },
    /// The output of `aureport` or `audit2allow`, or a record that has lost its braces.
    Digest,
    AppArmor,
}

impl Message {
    pub fn all_in(passage: &Passage) -> BTreeSet<Self> {
        let text = &*passage.text;
        let named = pod_name(text).or_else(|| passage.described.clone());
        let uid = after(text, "podUID=").map(|rest| name(rest).to_owned());
        let of_the_pod = |said| {
            let platform = platform(text, &said);
            Self { said, pod_name: named.clone(), pod_uid: uid.clone(), platform }
        };
        let mut messages: BTreeSet<_> =
            relabel_failures(text).into_iter().map(of_the_pod).collect();
        if let Some((said, pod)) = slow_start(text) {
            let mut message = of_the_pod(said);
            if pod.is_some() {
                (message.pod_name, message.pod_uid) = pod.unzip();
            }
            if has_any(text, &["deadline exceeded", "timing out"]) {
                messages.insert(Self { said: Said::Deadline, ..message.clone() });
            }
            messages.insert(message);
        }
        messages.extend(conflict(text).into_iter().chain(symptom(text)).map(of_the_pod));
        messages.extend(digests(text).into_iter().map(of_the_pod));
        messages
    }
}

/// Kubernetes' engines put their own words around a failed relabel, so a bare one is not theirs.
fn platform(text: &str, said: &Said) -> Platform {
    let marks = ["kubelet", "rpc error", "relabel failed /", "relabel \"", "Mounting arguments"];
    if has_any(text, &marks) {
        Platform::Kubernetes
    } else if matches!(said, Said::RelabelFailed(..)) || has_any(text, &["podman", "docker"]) {
        Platform::Standalone
    } else {
        Platform::Unknown
    }
}

/// How often an event has happened, as in `(x4 over 15m)`.
pub fn repeats(text: &str) -> u64 {
    let count = after(text, "(x").and_then(|rest| rest.split_once(" over ")?.0.parse::<u32>().ok());
    count.unwrap_or(1).into()
}

fn relabel_failures(text: &str) -> Vec<Said> {
    let is_unpacking = || {
        let outside_paths: Vec<_> = text.split(' ').filter(|word| !word.contains('/')).collect();
        has_any(&outside_paths.join(" "), &UNPACKING)
    };
    let phrase = RELABEL_FAILURES.into_iter().find(|phrase| text.contains(phrase));
    let phrase = phrase.filter(|phrase| *phrase != "setxattr " || !is_unpacking());
    let Some(phrase) = phrase else { return Vec::new() };
    let failure = |rest: &str| {
        let rest = if phrase.ends_with("(label=") { after(rest, ") ")? } else { rest };
        let rest = rest.trim_start_matches(['"', '\'']);
        let end = ["\"", "'", ": ", " is not allowed"].iter().filter_map(|end| rest.find(end));
        let (path, rest) = rest.split_at(end.min()?);
        let error = rules::error_in(rest);
        let has_failed = phrase != "relabel \"" || rest.contains("\" failed");
        (path.starts_with('/') && has_failed).then(|| Said::RelabelFailed(path.into(), error))
    };
    text.split(phrase).skip(1).filter_map(failure).collect()
}

/// Recognises a message about a container or a sandbox that is slow to be created. Also returns the
/// pod's name and uid, if the message has the engine's name for the container or sandbox.
fn slow_start(text: &str) -> Option<(Said, Option<(String, String)>)> {
    let of_crio = after(text, "reserving ctr name ").or_else(|| after(text, "of container k8s_"));
    let container = of_crio.or_else(|| after(text, "failed to reserve container name "));
    let sandbox =
        after(text, "reserving pod name ").or_else(|| after(text, "reserve sandbox name "));
    let is_creating = has_any(text, &["CreateContainer", "Error: context"]);
    let stage = after(text, "at stage ")
        .filter(|stage| stage.starts_with("container ") || stage.starts_with("sandbox "));
    let said = match stage {
        Some(stage) if stage.starts_with(RELABELLING) => Said::StillRelabelling,
        Some(_) => Said::SlowElsewhere,
        None if sandbox.is_some() => Said::SlowElsewhere,
        None if container.is_some() || text.contains("name is reserved") => {
            Said::NameReserved { is_crio: of_crio.is_some() || container.is_none() }
        }
        None if is_creating && text.contains("context deadline exceeded") => Said::Deadline,
        None => return None,
    };
    // Both engines end the name with POD_NAMESPACE_UID_ATTEMPT.
    let pod = container.or(sandbox).and_then(|rest| {
        let mut parts = name(rest).rsplit('_').skip(1);
        let (uid, namespace, pod) = (parts.next()?, parts.next()?, parts.next()?);
        Some((format!("{namespace}/{pod}"), uid.into()))
    });
    Some((said, pod))
}

fn conflict(text: &str) -> Option<Said> {
    CONFLICTS.iter().find(|phrase| text.contains(*phrase))?;
    let leads = ["labels of volume ", "SetUp failed for volume ", "unmount of volume "];
    let volume = leads.iter().find_map(|lead| after(text, lead)).map(name);
    let labels: BTreeSet<_> = text.split('"').filter(|word| level_of(word).is_some()).collect();
    Some(Said::LabelConflict {
        volume: volume.filter(|name| !name.is_empty()).map(String::from),
        labels: labels.into_iter().take(2).map(String::from).collect(),
    })
}

/// The controller manager leaves a label's other fields empty, as in `:::s0:c1,c2`.
pub fn level_of(label: &str) -> Option<Level> {
    label.splitn(4, ':').nth(3)?.parse().ok()
}

/// Recognises the error that a process reports when it has been denied something.
fn symptom(text: &str) -> Option<Said> {
    let options = after(text, "Mounting arguments:").and_then(|rest| after(rest, "-o "));
    if options.and_then(|rest| rest.split(' ').next()).is_some_and(|o| o.contains("context=")) {
        (!has_any(text, &SERVER_ERRORS)).then_some(Said::ContextMountFailed)
    } else if has_any(text, &["/attr/keycreate", "/attr/exec"])
        && has_any(text, &["invalid argument", "ermission denied", "Invalid argument"])
    {
        Some(Said::ProcessLabelRefused)
    } else if has_any(text, &LINKER_ERRORS) {
        Some(Said::LinkerDenied)
    } else {
        text.contains("apparmor=\"DENIED\"").then_some(Said::AppArmor)
    }
}

fn digests(text: &str) -> Vec<Said> {
    // setroubleshoot's sentence may be translated, but the `sealert` command in it never is.
    let ids = text.split("sealert -l ").skip(1).map(name).filter(|id| id.len() == SEALERT_ID);
    let sentences: Vec<_> = text.split("SELinux is preventing ").skip(1).collect();
    let mut ids: Vec<_> = ids.map(|id| Some(id.to_owned())).collect();
    ids.resize(ids.len().max(sentences.len()), None);
    if !ids.is_empty() {
        let names = |at| sentences.get(at).copied().map(names_in_alert).unwrap_or_default();
        let alert = |(at, id)| Said::Alert { id, names: names(at) };
        return ids.into_iter().enumerate().map(alert).collect();
    }
    let words: Vec<_> = text.split(' ').collect();
    let is_digest = words.windows(3).any(|three| match three {
        ["allow", source, target] => source.ends_with("_t") && target.contains(':'),
        ["avc:", "denied", next] => !next.starts_with('{'),
        [target, "denied", _] => target.contains(":object_r:"),
        _ => false,
    });
    is_digest.then_some(Said::Digest).into_iter().collect()
}

/// The base names of PROGRAM and FILE in `PROGRAM from ACCESS on the CLASS FILE.`
fn names_in_alert(sentence: &str) -> Vec<String> {
    let file = after(sentence, " on the ").and_then(|rest| after(rest, " "));
    let paths = [sentence].into_iter().chain(file).map(name);
    paths.filter_map(|path| path.rsplit('/').next()).map(String::from).collect()
}

/// Kubelet's log has `pod="NAMESPACE/NAME"`. A table of events has `pod/NAME`, and with
/// `--all-namespaces` the namespace in its first column.
fn pod_name(text: &str) -> Option<String> {
    let in_table = || {
        let pod = name(after(text, " pod/")?);
        let first = text.split(' ').next().filter(|word| word.starts_with(char::is_lowercase));
        Some(first.map_or_else(|| pod.into(), |namespace| format!("{namespace}/{pod}")))
    };
    after(text, " pod=").map(|rest| name(rest).into()).or_else(in_table)
}

fn has_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn after<'a>(text: &'a str, phrase: &str) -> Option<&'a str> {
    Some(text.split_once(phrase)?.1)
}

/// The name of a Kubernetes object that `text` begins with, in quotes or not.
fn name(text: &str) -> &str {
    let text = text.trim_start_matches('"');
    let is_of_a_name = |c: char| c.is_ascii_alphanumeric() || "-._/".contains(c);
    text[..text.find(|c| !is_of_a_name(c)).unwrap_or(text.len())].trim_end_matches('.')
}
