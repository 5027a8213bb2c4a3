//! What a search of a container's mounts has found. The constants serve the other tables too.

use super::Certainty::{Possible, Probable};
use super::When::Search;
use super::{Rule, Verdict};
use crate::explain::facts::Obstacle::{HoldsNoLabels, Protected, UsedByTheHost};
use crate::explain::facts::{Doubt, Facts, Place, State};

pub static RULES: &[Rule] = &[
    Search(|f| f.state == State::Usable)
        .means(Verdict::AlreadyFixed, "already fixed: it was {label}, and is usable now")
        .unsure("An entry with that name is usable, but nothing proves that it is the same one. A \
            newer denial would show that it is not."),
    Search(|f| f.state == State::Suitable).is(MISSING_RULE),
    Search(|f| f.place == Place::Unknown && f.doubt == Some(Doubt::NotFound))
        .means(Verdict::Unknown, "a file that has been relabelled or deleted since; it was \
            {label}").certainty(Probable),
    Search(|f| f.place == Place::Unknown)
        .means(Verdict::Unknown, "a wrong label in a mount that cannot be searched")
        .certainty(Possible),
    Search(|f| f.obstacle == Some(HoldsNoLabels) && f.has_a_containers_label())
        .means(Verdict::NeedsContextMount, "the mount's context= option gives every file {label}, \
            which no relabel can change")
        .advice("To change the option, {mount_it}."),
    Search(|f| f.obstacle == Some(HoldsNoLabels)).is(FILESYSTEMS_LABEL),
    Search(|f| f.state == State::Socket && f.has_a_containers_label()).is(OTHERS_SOCKET),
    Search(|f| f.state == State::Socket).is(SOCKET),
    Search(|f| f.obstacle == Some(Protected) && !f.fixes.is_empty())
        .means(Verdict::HostPath, "a {mount} that is {label}, and holds the cluster's state")
        .advice("Labelling it takes --force. At s0 any container that is given the path can read \
            it, and so every secret.{cost} Or leave the labels, and {unconfine}."),
    Search(|f| matches!(f.obstacle, Some(Protected | UsedByTheHost))).is(HOSTS_OWN),
    Search(|f| f.state == State::Open)
        .means(Verdict::NotIsolated, "no categories: it is {label}, so the pod can use it, but so \
            can any other"),
    Search(|f| f.state == State::Unfinished)
        .means(Verdict::OtherCategories, "a relabel has not finished, so the volume is half \
            changed, and marked as {label}")
        .advice("`relabel-helper status` shows whether that relabel still runs. If it was stopped, \
            `apply` continues it."),
    Search(|f| f.state == State::Stray && f.has_a_containers_label()).is(OTHERS_CATEGORIES)
        .cause("another {pod}'s categories on a stray entry: it is {label}{holders}, although the \
            directory that is mounted is right. Most likely it was moved there, which keeps a \
            label")
        .advice("{mend_the_stray} Or let both have one level."),
    Search(|f| f.state == State::Stray && is_host_path(f)).is(STRAY).verdict(Verdict::HostPath),
    Search(|f| f.state == State::Stray).is(STRAY),
    Search(|f| is_host_path(f) && f.has_a_containers_label()).is(OTHERS_CATEGORIES)
        .advice("").for_pods(SHARE_A_HOST_PATH)
        .for_containers("{volume_option}{cost}"),
    Search(is_host_path)
        .means(Verdict::HostPath, "a {mount} that is {label}; {nobody_labels_it}")
        .for_pods(SHARE_A_HOST_PATH)
        .for_containers("{volume_option}{cost}"),
    Search(Facts::has_a_containers_label).is(OTHERS_CATEGORIES),
    Search(|_| true).is(WRONG_TYPE),
];

const SHARE_A_HOST_PATH: &str = "{provisioners} Otherwise it needs s0, at which every container that \
    mounts the path can read and change it.{cost} If the policy has a container's type for it, as \
    `matchpathcon {path}` shows, `restorecon -RF` gives it that.";

const STRAY: Rule =
    Rule::new(Verdict::WrongType, "a stray entry that is {label}, although the directory that is \
            mounted is right. Most likely it was moved there, which keeps a label")
        .advice("{mend_the_stray}");

pub const WRONG_TYPE: Rule =
    Rule::new(Verdict::WrongType, "wrong type: it is {label}, and the {pod} needs {wanted}");

pub const OTHERS_CATEGORIES: Rule =
    Rule::new(Verdict::OtherCategories, "another {pod}'s categories: it is {label}{holders}")
        .advice("No allow rule can fix this.")
        .for_pods("{one_level}")
        .for_containers("Start each container with the same --security-opt label=level:LEVEL, or \
            SecurityLabelLevel= in a quadlet.");

pub const OTHERS_SOCKET: Rule = OTHERS_CATEGORIES
    .cause("a socket of another {pod}'s: it is {label}{holders}")
    .advice("No label on the socket is enough, since a connection needs the server's level too.")
    .for_pods("{one_level}");

pub const SOCKET: Rule =
    Rule::new(Verdict::HostFile, "a socket ({label}) that the policy keeps from containers")
        .advice("No label helps if its server runs on the host, since the connection (connectto) is \
            denied next. If the {pod} is meant to have that power, {unconfine}, or {add_a_rule}. \
            If the server is a privileged container, a container's label at s0 is enough.");

pub const FILESYSTEMS_LABEL: Rule =
    Rule::new(Verdict::NeedsContextMount, "the filesystem's own label, {label}, which no relabel \
            can change")
        .advice("To give it another label, {mount_it}.{or_a_boolean}");

pub const HOSTS_OWN: Rule =
    Rule::new(Verdict::HostFile, "the host's own files ({label}), which must not be relabelled")
        .advice("{do_without}. Or {unconfine}.");

pub const MISSING_RULE: Rule =
    Rule::new(Verdict::NotAFileLabel, "not about a file's label: the policy denies this on \
            {label}")
        .advice("No relabel can help. If the {pod} needs it, update the policy's packages, or \
            {add_a_rule}, or {unconfine}.");

fn is_host_path(facts: &Facts) -> bool {
    facts.place == Place::HostPath
}
