//! Reasons, problems and conflicts in words. Whatever a pod could have chosen is escaped.

use std::fmt::{self, Display, Formatter};

use selinux_relabel::{ErrorKind, Level};

use super::escape::text;
use crate::model::{Clash, Conflict, Hint, NoPod, Party, PodId, Problem, Reason};

const NONE_RECORDED: &str = "no run is recorded; a record is kept by `apply --force`, and by `apply` on a path \
    outside kubelet's directory";
const LATEST_NOT_RECORDED: &str = "the latest `apply` that changed a label was not recorded, since it had --no-undo \
    or was for a pod, so nothing was changed; `relabel-helper undo --list` shows the \
    earlier runs, which you can name";

impl Display for PodId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(&text(self.name.as_ref().unwrap_or(&self.uid)))
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MountsNothingFrom(root) => {
                return write!(f, "it mounts no volume from {}", text(root));
            }
            Self::GivenTo(party) => return write!(f, "given to {party}"),
            Self::LeftTo(party) => {
                return write!(
                    f,
                    "left to {party}; this container is not confined, or has finished"
                );
            }
            Self::Sandbox => "it is a sandbox, which mounts none of the pod's volumes",
            Self::NoMountLabel => {
                "it has no mount label (hostPID, hostIPC, or SELinux is off in the engine)"
            }
            Self::SuperPrivileged => "it runs as spc_t, which needs no relabel",
            Self::HasNoVolumes => "the pod has no volumes",
            Self::OtherNamespace => "it is in no namespace that --namespace names",
            Self::NoContainerSeen => {
                "other pods may share it, and no container of this pod has been seen to mount it"
            }
            Self::WorksAsItIs => "it works as it is, perhaps for other pods too",
            Self::NotMounted => "no container mounts it",
            Self::OnlySubPathsMounted => "only its subPaths are mounted",
            Self::SharedBySubPath => {
                "a pod mounts a subPath of it, so the rest may belong to others"
            }
            Self::InlineCsi => "an inline CSI volume is not labelled ahead",
            Self::MayBeInlineCsi => {
                "not labelled ahead, since it may be an inline CSI volume: kubelet's vol_data.json \
                 cannot be read, or has no volumeLifecycleMode"
            }
            Self::ReadOnlyMount => "a read-only mount is not labelled ahead",
            Self::HoldsNoLabels => "its mount holds no labels, so there is nothing to label ahead",
            Self::UnmanagedKind => "kubelet never relabels this kind of volume",
            Self::SubPathOfHostPath => "a subPath of a hostPath",
            Self::HostPath => "a hostPath, which kubelet never relabels",
            Self::HostPathNotAllowed => "a hostPath that is not under --allow-host-path",
            Self::NotItsVolume => "not one of this pod's volumes",
            Self::PublishedAsLink => {
                "it is a symlink, and no container of the pod is seen to mount its target"
            }
        })
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(error) if error.kind() == ErrorKind::NotRecorded => write!(
                f,
                "{error}; the files that need a record keep their labels. Make that directory \
                 writable and free some space there, or give --no-undo to label without a record"
            ),
            Self::Library(error) | Self::UnfitLabel(error) => write!(f, "{error}"),
            Self::Input { action, path, cause } | Self::Io { action, path, cause } => {
                write!(f, "cannot {action} {}: {cause}", text(path))
            }
            Self::Output(cause) => write!(f, "cannot write the output: {cause}"),
            Self::AlreadyStopped => {
                f.write_str("the container has stopped, so there is nothing to do")
            }
            Self::NotAState(cause) => {
                write!(f, "stdin is not an OCI state: {}", text(cause.to_string()))
            }
            Self::UnknownFlag(flag) => write!(
                f,
                "the hook's entry has {}, which this release does not know, so no label was changed \
                 (run `relabel-helper install` again)",
                text(flag)
            ),
            Self::CannotListen(address, cause) => {
                write!(f, "cannot listen on {address}: {cause}; --listen takes another address")
            }
            Self::CannotServe(cause) => write!(f, "cannot serve the metrics: {cause}"),
            Self::NoAuditLog(path, cause) => write!(
                f,
                "cannot open {}: {cause}; without auditd, try `journalctl -b | relabel-helper explain`",
                text(path)
            ),
            Self::NotText { path, format, reader } => write!(
                f,
                "{} is not text but a compressed {format} file; read it with `{reader} FILE | \
                 relabel-helper explain`",
                text(path)
            ),
            Self::NotUtf8(path) => write!(f, "{} is not UTF-8, so JSON cannot hold it", text(path)),
            Self::Config { engine, file, cause } => {
                let engine = super::no_install::engine(Some(*engine));
                let (file, cause) = (text(file), text(cause.message()));
                write!(f, "cannot read {engine}'s configuration: {file}: {cause}")
            }
            Self::NoSkip(cause) => write!(f, "{cause}"),
            Self::OffNode(cause) => write!(f, "{cause}"),
            Self::NoInstall(cause) => write!(f, "{cause}"),
            Self::NoSuchPod { wanted, hint } => write!(f, "no pod {wanted:?} on this node: {hint}"),
            Self::NoPods(hint) => write!(f, "found no pod: {hint}"),
            Self::NoSuchRun(Some(id)) => {
                write!(f, "no run {id:?} is recorded; `relabel-helper undo --list` shows them")
            }
            Self::NoSuchRun(None) => f.write_str(NONE_RECORDED),
            Self::LatestNotRecorded => f.write_str(LATEST_NOT_RECORDED),
            Self::OtherKubeletRoot { in_bundles, in_use } => write!(
                f,
                "the containers mount their volumes from {}, not from {}; give --kubelet-root as the \
                 engine sees it, and if the host's directories are under a prefix, run in the host's \
                 mount namespace, as with nsenter --mount --target 1",
                text(in_bundles),
                text(in_use)
            ),
            Self::HasSymlink(path) => {
                write!(f, "{} has a symlink or .. in it, which --no-follow forbids", text(path))
            }
            Self::SeveralPods(count) => write!(
                f,
                "the paths belong to {count} pods, and one label must not cover several; \
                 --all-pods gives each its own"
            ),
            Self::NeverRelabelled(path) => write!(f, "kubelet never has {} relabelled", text(path)),
            Self::NoPod(NoPod::NoSource) => f.write_str("it mounts no volume of any pod"),
            Self::NoPod(NoPod::SeveralSources) => f.write_str(
                "it mounts the volumes of several pods, and no trusted annotation names its own",
            ),
            Self::NoPod(NoPod::BadUid(uid)) => {
                write!(f, "its pod's uid {uid:?} is not one directory name")
            }
            Self::Conflict(conflict) => write!(f, "{conflict}"),
            Self::UnreadableBundle { path, cause } => {
                write!(f, "cannot read the bundle {}: {}", text(path), text(cause.to_string()))
            }
            Self::BadMountLabel(error) => write!(f, "bad mount label: {error}"),
            Self::NoPodDirectory(error) => write!(f, "{error}; is --kubelet-root right?"),
            Self::FailedEarlier(entries) => write!(
                f,
                "{entries} of its entries failed in an earlier attempt, whose output names them; \
                 it is passed over until the other volumes are done, and the next run then retries it"
            ),
            Self::Panicked(message) => {
                write!(f, "a bug in relabel-helper ended the run: {}", text(message))
            }
            Self::WorkerDied => f.write_str("the process that did the work was killed"),
            Self::OutOfTime => f.write_str("out of time; the storage is slow or not answering"),
            Self::Interrupted => f.write_str("stopped by a signal before there was a result"),
        }
    }
}

impl Display for Hint {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreadable(problem) => return write!(f, "{problem}; run as root"),
            Self::NearMatches(pods) if !pods.is_empty() => {
                let names: Vec<_> = pods.iter().map(PodId::to_string).collect();
                return write!(f, "near matches are {}", names.join(", "));
            }
            Self::NearMatches(_) => "give NAMESPACE/NAME or a uid; `relabel-helper check --all-pods` lists them",
            Self::NoBundles => {
                "there are no bundles (containers' configurations) of CRI-O or containerd; run on the \
                 pod's node, or pass --engine-root"
            }
            Self::NoDirectories => "no pod has a directory in the kubelet root; pass --kubelet-root",
            Self::ItHasNoDirectory => "the engine knows it, but it has no directory in the kubelet root; if it still exists, \
                 pass --kubelet-root",
        })
    }
}

/// What is wrong, and the ways out.
impl Display for Conflict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (Self { us, rival, .. }, [first, second]) = (self, self.parties());
        // A container without a pod is an outsider, which has no manifest to set a level in.
        let has_outsider =
            [us, rival].iter().any(|side| side.pod.is_none() && side.container.is_some());
        let one_level = |of: &Party| {
            let level =
                of.level.as_ref().or(us.level.as_ref()).map(Level::to_string).unwrap_or_default();
            let setting = if has_outsider { "" } else { "seLinuxOptions.level: " };
            format!("give both one level, such as {setting}\"{level}\"")
        };
        match self.clash {
            Clash::LocksOut => {
                write!(f, "labelling it for {us} would lock out {rival}; {}", one_level(rival))
            }
            Clash::HardLink => write!(
                f,
                "it has a hard link to a file that {rival} uses, and a file has one label; {}",
                one_level(rival)
            ),
            Clash::BothNeedIt => {
                write!(
                    f,
                    "{first} and {second} both need it; {}",
                    one_level(if has_outsider { rival } else { first })
                )
            }
            Clash::NotItsLevel => {
                write!(f, "it belongs to {rival}, and {us} is not that pod's level; use --pod")
            }
            Clash::SharedAsItIs => write!(
                f,
                "{first} and {second} both have it, and it is read-only or kubelet asks for no relabel \
                 of it; open it to every pod with apply --shared and its path"
            ),
        }?;
        f.write_str(", or use apply --force")
    }
}

impl Display for Party {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let level = self.level.as_ref().map_or("level unknown".into(), Level::to_string);
        match (&self.pod, &self.container) {
            (Some(pod), Some(container)) => write!(f, "{pod} ({}, {level})", text(container)),
            (Some(pod), None) => write!(f, "{pod} ({level})"),
            // The engines take, and show, an id's first twelve digits.
            (None, Some(id)) => write!(f, "container {:.12} ({level})", text(id)),
            (None, None) => f.write_str(&level),
        }
    }
}
