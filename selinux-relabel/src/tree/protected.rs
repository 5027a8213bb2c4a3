//! Paths that no container label belongs on.
//!
//! A path is judged by what it resolves to: after symlinks, and under every name that a bind mount
//! gives it. The listed directories are resolved too, since ostree makes `/home` a link.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::kubelet::{self, Root};
use crate::{Error, ErrorKind, Location, MountTable, Result};

/// Protected with everything in them. So is any `/lib*`.
const SYSTEM_TREES: [&str; 9] =
    ["/bin", "/boot", "/dev", "/etc", "/proc", "/sbin", "/sys", "/usr", "/usr/local"];
/// Protected themselves, but a volume may live inside.
const SYSTEM_DIRECTORIES: [&str; 11] = [
    "/", "/home", "/media", "/mnt", "/opt", "/run", "/srv", "/tmp", "/var", "/var/lib", "/var/log",
];
/// The node's secrets and state, protected with everything in them but [`VOLUME_STORES`].
const STATE: [&str; 35] = [
    // The cluster's
    "/var/lib/etcd",
    "/var/lib/k0s",
    "/var/lib/microshift",
    "/var/lib/minikube",
    "/var/lib/rancher/k3s",
    "/var/lib/rancher/rke2",
    "/var/snap/microk8s",
    // The engines'
    "/run/containerd",
    "/run/containers",
    "/run/crio",
    "/run/crun",
    "/run/docker",
    "/run/k0s",
    "/run/k3s",
    "/run/libpod",
    "/run/podman",
    "/run/runc",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/crio",
    "/var/lib/docker",
    // The package managers'
    "/sysroot/ostree/repo",
    "/var/lib/apt",
    "/var/lib/dnf",
    "/var/lib/dpkg",
    "/var/lib/rpm",
    "/var/lib/yum",
    // The records of what happened, and SELinux's and our own files
    "/var/log/audit",
    "/var/log/journal",
    "/var/log/kube-apiserver",
    "/run/log/journal",
    "/var/lib/selinux",
    "/var/lib/selinux-relabel",
    "/run/selinux-relabel",
];
/// Where volumes live inside a tree of [`STATE`]. A `*` stands for any one name.
const VOLUME_STORES: [(&str, &str); 4] = [
    ("/var/lib/containers", PODMAN_VOLUMES),
    ("/var/lib/docker", "volumes/*/_data"),
    ("/var/lib/rancher/k3s", "storage"),
    ("/var/snap/microk8s", "common/default-storage"),
];
const PODMAN_VOLUMES: &str = "storage/volumes/*";
/// Rootless Podman's counterpart of `/var/lib/containers`, in any account's home.
const ROOTLESS_STORE: &str = ".local/share/containers";
const SHARED_MEMORY: &str = "/dev/shm";
const HOME_PARENTS: [&str; 2] = ["/home", "/var/home"];
/// Accounts below this uid are services, whose "home" is often their data directory.
const FIRST_USER_ID: u32 = 1000;

const HOLDS_PODS: &str = "holds kubelet's pods, and one label must not cover several pods";
const IS_STATE: &str = "is or holds the node's own secrets or state";

pub(crate) struct ProtectedPaths<'a> {
    trees: Vec<PathBuf>,
    directories: Vec<PathBuf>,
    /// The trees of the node's state, each with the pattern of the volumes inside it, if it has
    /// any.
    state: Vec<(PathBuf, Option<&'static str>)>,
    home_parents: Vec<PathBuf>,
    homes: Vec<PathBuf>,
    /// The kubelet root that the caller named, and the default one.
    kubelets: [Root; 2],
    mounts: &'a MountTable,
}

impl<'a> ProtectedPaths<'a> {
    /// The protected paths of this host. `more` are further trees to protect like those of
    /// [`STATE`].
    pub fn of_host(kubelet_root: &Path, more: &[PathBuf], mounts: &'a MountTable) -> Self {
        let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
        let own_home = env::home_dir().filter(|home| home.is_absolute());
        let homes = homes_in(&accounts).chain(["/root".into()]).chain(own_home).collect();
        let mut paths = Self::new(kubelet_root, homes, mounts, |path| {
            // A home on a dead server must not hang a run that has nothing to do with it.
            mounts.can_hold_labels(path).then(|| path.canonicalize().ok()).flatten()
        });
        paths.state.extend(more.iter().map(|tree| (mounts.resolve(tree), None)));
        paths
    }

    fn new(
        kubelet_root: &Path,
        homes: Vec<PathBuf>,
        mounts: &'a MountTable,
        resolve: impl Fn(&Path) -> Option<PathBuf>,
    ) -> Self {
        let resolved = |path: PathBuf| resolve(&path).unwrap_or(path);
        let all = |paths: &[&str]| paths.iter().map(|path| resolved(path.into())).collect();
        let volumes_in = |tree| VOLUME_STORES.iter().find(|store| store.0 == tree).map(|s| s.1);
        Self {
            trees: all(&SYSTEM_TREES),
            directories: all(&SYSTEM_DIRECTORIES),
            state: STATE.map(|tree| (resolved(tree.into()), volumes_in(tree))).into(),
            home_parents: all(&HOME_PARENTS),
            homes: homes.into_iter().map(resolved).collect(),
            kubelets: [kubelet_root, kubelet::DEFAULT_ROOT.as_ref()].map(Root::new),
            mounts,
        }
    }

    /// Refuses the resolved `path`, which lies at `location`, if any of its names is protected.
    pub fn refuse(&self, path: &Path, location: Option<&Location>) -> Result<()> {
        let refusal = |message| Err(Error::about(path, ErrorKind::Protected, message));
        if let Some(reason) = self.reason(path).or_else(|| self.reason_beneath(location?)) {
            return refusal(format!("{path:?} {reason}"));
        }
        // A mount in a pod's directory is a volume, so its path there is never a reason to refuse.
        // Those aliases are skipped.
        let pods = Some(self.kubelets[0].pods());
        let aliases = location.into_iter().flat_map(|location| self.mounts.aliases(location, pods));
        for alias in aliases.filter(|alias| alias != path) {
            if let Some(reason) = self.reason(&alias) {
                return refusal(format!("{path:?} is {alias:?}, which {reason}"));
            }
        }
        Ok(())
    }

    /// The reason to refuse a location that holds protected files under another path, such as the
    /// disk that `/var/lib/etcd` is bind-mounted from.
    fn reason_beneath(&self, location: &Location) -> Option<&'static str> {
        let holds = |tree: &Path| self.mounts.locate(tree).is_some_and(|t| location.contains(&t));
        if self.kubelets.iter().any(|root| holds(root.pods())) {
            return Some(HOLDS_PODS);
        }
        self.state.iter().any(|(tree, _)| holds(tree)).then_some(IS_STATE)
    }

    fn reason(&self, path: &Path) -> Option<&'static str> {
        let holds_any = |list: &[PathBuf]| list.iter().any(|other| other.starts_with(path));
        if holds_any(&self.directories) {
            Some("is a system directory")
        } else if self.kubelets.iter().any(|root| root.is_in(path)) {
            Some(HOLDS_PODS)
        } else if self.kubelets.iter().any(|root| path.starts_with(root.pods())) {
            None
        } else if kubelet::holds_pods(path, self.mounts) {
            Some(HOLDS_PODS)
        } else if let Some(root) = self.kubelet_root_above(path) {
            // Kubelet's layout decides for everything in its root, even if the root lies in k0s's
            // state or in a home.
            kubelet::is_kubelets_state(root, path, self.mounts).then_some("is kubelet's own state")
        } else if self.is_in_system_tree(path) || holds_any(&self.trees) {
            Some("belongs to the system")
        } else if self.state.iter().any(|(tree, _)| tree.starts_with(path)) {
            Some(IS_STATE)
        } else if let Some((inside, volumes)) = self.inside_state(path) {
            (!volumes.is_some_and(|volumes| starts_like(inside, volumes))).then_some(IS_STATE)
        } else if holds_any(&self.home_parents) || holds_any(&self.homes) {
            Some("is or holds a home directory")
        } else {
            self.inside_homes(path).find_map(|inside| match inside.as_os_str().as_bytes() {
                [] => Some("is a home directory"),
                [b'.', ..] => Some("holds a user's settings"),
                _ => None,
            })
        }
    }

    /// The outermost kubelet root that holds `path`, whether the caller named it or its pods'
    /// mounts reveal it.
    fn kubelet_root_above<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let is_root = |directory: &&Path| {
            self.kubelets.iter().any(|root| root.resolved() == *directory)
                || (kubelet::is_root(directory, self.mounts)
                    && !self.directories.iter().any(|system| system == directory))
        };
        path.ancestors().filter(is_root).last()
    }

    /// `path` relative to the tree of state that it is in, and the pattern of that tree's volumes.
    fn inside_state<'p>(&self, path: &'p Path) -> Option<(&'p Path, Option<&'static str>)> {
        let inside = |tree: &Path, volumes| Some((path.strip_prefix(tree).ok()?, volumes));
        let rootless = || path.ancestors().filter(|above| above.ends_with(ROOTLESS_STORE)).last();
        (self.state.iter().find_map(|(tree, volumes)| inside(tree, *volumes)))
            .or_else(|| inside(rootless()?, Some(PODMAN_VOLUMES)))
    }

    fn is_in_system_tree(&self, path: &Path) -> bool {
        let is_in_shared_memory = path.parent().is_some_and(|up| up.starts_with(SHARED_MEMORY));
        path.as_os_str().as_bytes().starts_with(b"/lib")
            || (self.trees.iter().any(|tree| path.starts_with(tree)) && !is_in_shared_memory)
    }

    /// `path` relative to each home that it is in.
    fn inside_homes<'p>(&'p self, path: &'p Path) -> impl Iterator<Item = &'p Path> {
        let is_home = |candidate: &&Path| {
            self.homes.iter().any(|home| home == candidate)
                || self.home_parents.iter().any(|parent| Some(&**parent) == candidate.parent())
        };
        path.ancestors().filter(is_home).filter_map(move |home| path.strip_prefix(home).ok())
    }
}

fn starts_like(path: &Path, pattern: &str) -> bool {
    let mut names = path.iter();
    pattern
        .split('/')
        .all(|wanted| names.next().is_some_and(|name| wanted == "*" || name == wanted))
}

fn homes_in(passwd: &str) -> impl Iterator<Item = PathBuf> {
    passwd.lines().filter_map(|line| {
        let fields: Vec<_> = line.split(':').collect();
        let (id, home) = (fields.get(2)?.parse::<u32>().ok()?, fields.get(5)?);
        ((id == 0 || id >= FIRST_USER_ID) && home.starts_with('/')).then(|| home.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts that each of `protected` is refused, and none of `open`.
    fn assert_guards(kubelet_root: &str, mounts: &str, protected: &str, open: &str) {
        let mounts = format!("1 0 8:0 / / rw - xfs x rw\n{mounts}");
        let mounts = MountTable::from_mountinfo(mounts).unwrap();
        let homes = homes_in("u:x:1000:1::/data/u:/bin/sh\ndb:x:70:1::/srv/db:/bin/sh").collect();
        let ostree = |path: &Path| (path == Path::new("/opt")).then(|| "/var/opt".into());
        let paths = ProtectedPaths::new(kubelet_root.as_ref(), homes, &mounts, ostree);
        let end = |path: &str| paths.refuse(path.as_ref(), mounts.locate(path).as_ref());
        for path in protected.split_whitespace() {
            assert!(end(path).is_err(), "{path} is open");
        }
        for path in open.split_whitespace() {
            end(path).unwrap();
        }
    }

    #[test]
    fn protects_the_system_and_nothing_that_can_be_a_volume() {
        assert_guards(
            "/var/lib/k0s/kubelet",
            "",
            "/ /etc /etc/pki/x /usr/bin /lib64/x /dev /dev/null /dev/shm /var/lib
             /var/opt /home /home/u /home/u/.ssh/key /var/home/u /data /data/u/.config
             /var/lib/k0s /var/lib/k0s/kubelet /var/lib/k0s/kubelet/pods",
            "/dev/shm/x /etcd /mnt/pv /srv/db /var/lib/x /var/opt/x /home/u/project/.git
             /data/other /var/log/app /var/lib/k0s/kubelet/pods/uid/etc-hosts",
        );
    }

    #[test]
    fn protects_the_nodes_state_but_not_the_volumes_in_it() {
        assert_guards(
            "/var/lib/kubelet",
            "2 1 8:0 /disk/etcd /var/lib/etcd rw - xfs x rw\n",
            "/var/lib/etcd /var/lib/etcd/member /disk /disk/etcd/member /var/lib/rancher
             /var/lib/rancher/k3s/server/tls /var/lib/rancher/rke2/agent /var/lib/rpm /var/lib/dpkg/status
             /var/log/audit/audit.log /var/lib/containers/storage/overlay/1 /run/containerd/x
             /var/lib/containers/storage/volumes /home/u/.local/share/containers/storage/overlay
             /srv/db/.local/share/containers/storage /var/lib/docker/volumes/metadata.db",
            "/var/lib/etcd-backups /disk/other /var/lib/rancher/k3s/storage
             /var/lib/rancher/k3s/storage/pvc-1 /var/lib/containers/storage/volumes/v/_data
             /home/u/.local/share/containers/storage/volumes/v/_data /var/lib/docker/volumes/v/_data",
        );
    }

    #[test]
    fn protects_kubelets_state_under_any_root() {
        assert_guards(
            "/named",
            "2 1 8:1 / /named/plugins/kubernetes.io/iscsi/disk rw - xfs x rw
3 1 8:0 /named/data/pv /found/pods/1/volumes/kubernetes.io~local-volume/pv rw - xfs x rw
4 1 8:0 /named/pki /found/pods/1/volumes/kubernetes.io~local-volume/keys rw - xfs x rw\n",
            "/named/pki /named/config.yaml /named/plugins /named/plugins/driver/csi.sock /named/data
             /var/lib/kubelet/pki /found/pki /found/pods/1/volumes/kubernetes.io~local-volume/keys",
            "/named/plugins/kubernetes.io/csi/driver/1/globalmount /named/data/pv
             /named/plugins/kubernetes.io/iscsi/disk/x /found/plugins/kubernetes.io/csi/pv/1/globalmount/x
             /found/pods/1/volumes/kubernetes.io~local-volume/pv",
        );
    }
}
