//! Reasons, problems and conflicts in words. Whatever a pod could have chosen is escaped.

use selinux_relabel::internal::{
    Conflict, ConflictKind, ContextOption, Covered, Hint, NoPod, Party, PodId, Problem, Reason,
    Unconfined,
};
use selinux_relabel::{Error, ErrorKind};

use super::escape::text;

/// Names this similar are offered for a pod that was not found.
const NEAR: f64 = 0.6;
const MOST_NEAR: usize = 5;
/// The first remedy for a level that changes with each pod.
pub const NAMESPACE_LEVEL: &str = "the admission policy deploy/levels (`kubectl apply -k \
    deploy/levels`, and the namespace label selinux-relabel/levels=enabled)";
/// For a [`dropped_context`] on a mount that can be labelled.
pub const WITHOUT_THE_OPTION: &str = "have the hook (`relabel-helper watch --hook`) \
    label it; or leave it to the engine, with seLinuxChangePolicy: Recursive in the pod or \
    seLinuxMount: false in the CSIDriver";

pub fn reason(reason: &Reason) -> String {
    String::from(match reason {
        Reason::MountsNothingFrom(root) => {
            return format!("it mounts no volume from {}", text(root));
        }
        Reason::GivenTo(party) => return format!("given to {party}"),
        Reason::LeftTo(party) => {
            return format!("left to {party}; this container is not confined, or has finished");
        }
        Reason::Sandbox => "it is a sandbox, which mounts none of the pod's volumes",
        Reason::NoMountLabel => {
            "it has no mount label (hostPID, hostIPC, or SELinux is off in the engine)"
        }
        Reason::SuperPrivileged => "it runs as spc_t, which needs no relabel",
        Reason::HasNoVolumes => "the pod has no volumes",
        Reason::OtherNamespace => "it is in no namespace that --namespace names",
        Reason::NoContainerSeen => {
            "other pods may share it, and no container of this pod has been seen to mount it"
        }
        Reason::WorksAsItIs => "it works as it is, perhaps for other pods too",
        Reason::NotMounted => "no container mounts it",
        Reason::OnlySubPathsMounted => "only its subPaths are mounted",
        Reason::SharedBySubPath => "a pod mounts a subPath of it, so the rest may belong to others",
        Reason::InlineCsi => "an inline CSI volume is not labelled ahead",
        Reason::MayBeInlineCsi => {
            "not labelled ahead, since it may be an inline CSI volume: kubelet's vol_data.json \
                 cannot be read, or has no volumeLifecycleMode"
        }
        Reason::ReadOnlyMount => "a read-only mount is not labelled ahead",
        Reason::HoldsNoLabels => "its mount holds no labels, so there is nothing to label ahead",
        Reason::UnmanagedKind => "kubelet never relabels this kind of volume",
        Reason::SubPathOfHostPath => "a subPath of a hostPath",
        Reason::HostPath => "a hostPath, which kubelet never relabels",
        Reason::HostPathNotAllowed => {
            "a hostPath that neither --host-volumes nor --allow-host-path covers"
        }
        Reason::NotItsVolume => "not one of this pod's volumes",
        Reason::PublishedAsLink => {
            "it is a symlink, and no container of the pod is seen to mount its target"
        }
    })
}

pub fn problem(problem: &Problem) -> String {
    match problem {
        Problem::Error(cause) | Problem::UnfitLabel(cause) => error(cause),
        Problem::BadPath(path, cause) => format!("cannot open {}: {cause}", text(path)),
        Problem::NoSuchPod(wanted, why) => {
            format!("no pod {wanted:?} on this node: {}", hint(why, wanted))
        }
        Problem::NoPods(why) => format!("found no pod: {}", hint(why, "")),
        Problem::OtherKubeletRoot { in_bundles, in_use } => format!(
            "the containers mount their volumes from {}, not from {}; give --kubelet-root as the \
             engine sees it, and if the host's directories are under a prefix, run in the host's \
             mount namespace, as with nsenter --mount --target 1",
            text(in_bundles),
            text(in_use)
        ),
        Problem::HasSymlink(path) => {
            format!(
                "{} has a symlink or .. in it, which --no-follow forbids; look where it leads, and name that path",
                text(path)
            )
        }
        Problem::SeveralPods(count) => format!(
            "the paths belong to {count} pods, and one label must not cover several; \
             --all-pods gives each its own"
        ),
        Problem::NeverRelabelled(path) => format!(
            "kubelet never has {} relabelled; name one of the pod's volumes, or add --force",
            text(path)
        ),
        Problem::NoPod(NoPod::NoSource) => "it mounts no volume of any pod".into(),
        Problem::NoPod(NoPod::SeveralSources) => {
            "it mounts the volumes of several pods, and no trusted annotation names its own".into()
        }
        Problem::NoPod(NoPod::BadUid(uid)) => {
            format!("its pod's uid {uid:?} is not one directory name")
        }
        Problem::Conflict(both) => conflict(both),
        Problem::BadMountLabel(error) => format!("bad mount label: {error}"),
        Problem::NoPodDirectory(error) => format!("{error}; is --kubelet-root right?"),
        Problem::KeepsFailing => "it failed in two earlier attempts, whose output names the \
             entries, and this one had no time to try all of it again"
            .into(),
        Problem::Unlocated(path) => format!(
            "could not tell whether a container uses {}, since the mount table lacks a mount, as \
             in a chroot; run this where the node's mounts are seen, or add --force",
            text(path)
        ),
        Problem::Panicked(message) => {
            format!("a bug in relabel-helper ended the run: {}", text(message))
        }
    }
}

pub fn error(error: &Error) -> String {
    let way_forward = match error.kind() {
        ErrorKind::NotRecorded => {
            "; the files that need a record keep their labels. Make that directory writable and \
             free some space there, or give --no-undo to label without a record"
        }
        ErrorKind::Protected => {
            "; name a directory that only containers use, or a pod with --pod. If the host does not \
             need these files, `apply --force` labels them"
        }
        _ => "",
    };
    format!("{error}{way_forward}")
}

fn hint(hint: &Hint, wanted: &str) -> String {
    String::from(match hint {
        Hint::Unreadable(error) => return format!("{error}; run as root"),
        Hint::OtherPods(pods) => match &near(wanted, pods)[..] {
            [] => "give NAMESPACE/NAME or a uid; `relabel-helper check --all-pods` lists them",
            names => return format!("near matches are {}", names.join(", ")),
        },
        Hint::NoBundles => {
            "there are no bundles (containers' configurations) of CRI-O or containerd; run on the \
             pod's node, or pass --engine-root"
        }
        Hint::NoDirectories => "no pod has a directory in the kubelet root; pass --kubelet-root",
        Hint::ItHasNoDirectory => {
            "the engine knows it, but it has no directory in the kubelet root; if it still exists, \
             pass --kubelet-root"
        }
    })
}

pub fn dropped_context(option: &ContextOption) -> String {
    format!(
        "the CSI driver {} dropped the context= option, which kubelet gave it in place of a relabel",
        text(&option.driver)
    )
}

pub fn covered(Covered { pod, by }: &Covered) -> String {
    format!(
        "the level of {by} covers that of {pod}, so SELinux does not keep the first from the \
         second's files; give one of them another level, or recreate the one whose level the engine chose"
    )
}

/// Why a pod is not held to categories of its own.
pub fn unconfined(why: Unconfined) -> &'static str {
    match why {
        Unconfined::Privileged => "a container is privileged",
        Unconfined::SuperPrivileged => "it runs as spc_t",
        Unconfined::HostNamespace => {
            "CRI-O gives no label to a pod with hostPID, hostIPC or hostNetwork"
        }
        Unconfined::NoLabel => "the engine gave it no label, as it does if its SELinux is off",
        Unconfined::AllCategories => "it has every category, so it can use the files of every pod",
        Unconfined::NoCategories => "it runs at s0, so every pod can use its files",
    }
}

/// What is wrong, and the ways out.
pub fn conflict(conflict: &Conflict) -> String {
    let (Conflict { us, rival, kind }, [first, second]) = (conflict, conflict.parties());
    // A container without a pod has no manifest to set a level in.
    let has_standalone =
        [us, rival].iter().any(|side| side.pod.is_none() && side.container.is_some());
    let one_level = |of: &Party| {
        let level = of.level_as_spelled().or_else(|| us.level_as_spelled()).unwrap_or_default();
        let how = match (&us.pod, &rival.pod) {
            _ if has_standalone => "such as".into(),
            (Some(a), Some(b)) if a != b && namespace(a) == namespace(b) => {
                format!("with {NAMESPACE_LEVEL} or with seLinuxOptions.level:")
            }
            _ => "such as seLinuxOptions.level:".into(),
        };
        format!("give both one level, {how} \"{level}\"")
    };
    let what = match kind {
        ConflictKind::LocksOut => {
            format!("labelling it for {us} would lock out {rival}; {}", one_level(rival))
        }
        ConflictKind::HardLink => format!(
            "it has a hard link to a file that {rival} uses, and a file has one label; {}",
            one_level(rival)
        ),
        ConflictKind::BothNeedIt => {
            format!(
                "{first} and {second} both need it; {}",
                one_level(if has_standalone { rival } else { first })
            )
        }
        ConflictKind::NotItsLevel => {
            format!("it belongs to {rival}, and {us} is not that pod's level; use --pod")
        }
        ConflictKind::SharedAsItIs => format!(
            "{first} and {second} both have it, and it is read-only or kubelet asks for no relabel \
                 of it; open it to every pod with apply --shared and its path"
        ),
    };
    what + ", or use apply --force"
}

fn namespace(pod: &PodId) -> Option<&str> {
    Some(pod.namespace_and_name()?.0)
}

fn near(wanted: &str, pods: &[PodId]) -> Vec<String> {
    let bare = |name: &str| name.rsplit('/').next().unwrap_or_default().to_lowercase();
    let closeness = |id: &PodId| {
        let (name, sought) = (bare(id.name.as_deref().unwrap_or_default()), bare(wanted));
        let is_part =
            name.contains(&sought) || sought.starts_with(&name) || id.uid.starts_with(wanted);
        strsim::normalized_damerau_levenshtein(&name, &sought) + f64::from(u8::from(is_part))
    };
    let mut near: Vec<_> = pods.iter().map(|id| (closeness(id), id)).collect();
    near.retain(|(closeness, _)| *closeness >= NEAR);
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    near.into_iter().take(MOST_NEAR).map(|(_, id)| id.to_string()).collect()
}

#[test]
fn a_name_that_is_cut_short_or_goes_on_is_a_near_match() {
    let pods = [PodId { name: Some("ns/twin".into()), uid: "twin".into() }];
    let found =
        ["ns/w", "ns/twin-7d9f8c6b5-xk2", "ns/database"].map(|name| near(name, &pods).len());
    assert_eq!(found, [1, 1, 0]);
}
